import shutil
from pathlib import Path

import pytest

from tests.hub.conftest import out  # noqa: F401 (an autouse fixture)
from tests.report.conftest import browser  # noqa: F401


@pytest.fixture
def case(tmp_path):
    """Copy a case's made-up files, which have the shapes of real ones, to the test's directory."""
    files = Path(__file__).with_name("files")
    return lambda name: shutil.copytree(files / name, tmp_path, dirs_exist_ok=True)
