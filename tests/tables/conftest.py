import shutil
from pathlib import Path

import pytest

from tests.hub.conftest import out  # noqa: F401 (an autouse fixture)


@pytest.fixture
def case(tmp_path):
    """Copy a case's made-up files, which have the shapes of real ones, to the test's directory."""
    files = Path(__file__).parents[1] / "cases/files/tables"
    return lambda name: shutil.copytree(files / name, tmp_path, dirs_exist_ok=True)
