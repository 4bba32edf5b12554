import os
import shutil

import pytest

from tests.support.processes import BIN_DIRECTORY, run_command


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The directory in which `kgfarm demo` ran, a pristine copy of it, and the command's output."""
    directory = tmp_path_factory.mktemp("e2e") / "demo"
    directory.mkdir()
    os.environ.pop("KGFARM_WORKSPACE", None)
    output = run_command(directory, BIN_DIRECTORY / "kgfarm", "demo")
    return directory, shutil.copytree(directory, directory.with_name("pristine")), output


@pytest.fixture
def demo_directory(demo_run):
    """A directory in which `kgfarm demo` has just run. Its path is the one that the workspace stores."""
    directory, pristine_copy, _ = demo_run
    shutil.rmtree(directory)
    return shutil.copytree(pristine_copy, directory)
