import pytest

from tests.support import make_data


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(tmp_path, out):
    """Return the arguments that prepare 6 images and 12 questions into `out`, in small shards."""
    return [*make_data(tmp_path), "-o", out, "--shard-size", "4"]
