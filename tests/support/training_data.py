"""Synthetic tables with notebooks that always bin a gauge reading and take the square root of a visit count."""

import json
import shutil

import numpy as np
import pandas as pd

from kgfarm import KGFarm

SOURCE_SETTINGS = """
[operations.bins]
kind = "transformation"
calls = ["sklearn.preprocessing.KBinsDiscretizer"]
"""


def make_site_table(seed, row_count=240):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            f"gauge_{seed}": rng.uniform(900, 1100, row_count).round(1),
            f"visits_{seed}": rng.poisson(6, row_count),
            f"weight_{seed}": rng.normal(0.5, 0.1, row_count).round(3),
            f"color_{seed}": rng.choice(["red", "green", "blue"], row_count),
        }
    )
    frame["outcome"] = (frame[f"visits_{seed}"] ** 2 + rng.normal(0, 4, row_count)).round(2)
    frame.loc[::20, f"weight_{seed}"] = np.nan
    return frame


def make_site_notebook(seed):
    sources = [
        "import numpy as np\nimport pandas as pd\nfrom sklearn.linear_model import Ridge\n"
        "from sklearn.preprocessing import KBinsDiscretizer, MaxAbsScaler",
        f"df = pd.read_csv('site_{seed}.csv')",
        f"df['weight_{seed}'] = df['weight_{seed}'].interpolate()",
        f"df[['gauge_{seed}']] = KBinsDiscretizer().fit_transform(df[['gauge_{seed}']])",
        f"df['visits_{seed}'] = np.sqrt(df['visits_{seed}'])",
        f"df[['weight_{seed}']] = MaxAbsScaler().fit_transform(df[['weight_{seed}']])",
        f"Ridge().fit(df.drop(columns=['outcome', 'color_{seed}']), df['outcome'])",
    ]
    cells = [{"cell_type": "code", "source": source, "metadata": {}, "outputs": []} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def write_sites(directory, seeds):
    """Write a table and a notebook for each of `seeds`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    (directory / "kgfarm.toml").write_text(SOURCE_SETTINGS)
    for seed in seeds:
        make_site_table(seed).to_csv(directory / f"site_{seed}.csv", index=False)
        (directory / f"site_{seed}.ipynb").write_text(make_site_notebook(seed))
    return directory


def copy_farm(farm, directory):
    """Return a `KGFarm` on a copy of the workspace of `farm`, created inside `directory`."""
    return KGFarm(shutil.copytree(farm.workspace.directory, directory / "workspace"))
