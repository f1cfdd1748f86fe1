import tempfile

import pytest

from edgepack.runner.runtime.tensorrt.library import open_library
from tests.support import cli


@pytest.fixture(scope="session")
def gpu_target():
    """The build options for this machine's TensorRT."""
    library = open_library("tensorrt_rtx")
    return {"target": "rtx" if library.is_rtx else "desktop", "tensorrt": library.version}


@pytest.fixture
def bare_target(tmp_path, gpu_target):
    """The same, for bundles that bring no engine, as those of a Jetson."""
    board = tmp_path / "bare.toml"
    board.write_text(f'extends = "{gpu_target["target"]}"\nbuilds_on_host = false\n')
    return {**gpu_target, "target": str(board)}


@pytest.fixture
def root():
    """Short enough for the paths of sockets. Whatever serves from it is stopped afterwards."""
    with tempfile.TemporaryDirectory(prefix="gpu-", dir="/tmp") as folder:
        yield folder
        cli("remove", "local", "--root", folder, check=False)
