"""Measure KGFarm's startup time, relative to importing the libraries that it loads lazily.

python -m benchmarks.startup
"""

import subprocess
import sys
import time

COMMANDS = {
    "import torch, sklearn.ensemble": ["-c", "import torch, sklearn.ensemble"],
    "import kgfarm": ["-c", "import kgfarm"],
    "KGFarm()": ["-c", "import kgfarm; kgfarm.KGFarm()"],
    "kgfarm --help": ["-m", "kgfarm", "--help"],
}


def time_process(arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    rounds = [[time_process(arguments) for arguments in COMMANDS.values()] for _ in range(5)]
    best_times = [min(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(COMMANDS, best_times, strict=True):
        print(f"{name:32}{seconds:7.3f} s{seconds / best_times[0]:8.3f}")
