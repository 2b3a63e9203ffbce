import pytest

from tests.support import make_data


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(tmp_path, out):
    """The arguments that prepare six images and twelve questions into `out`, in small shards."""
    return [*make_data(tmp_path), "-o", out, "--shard-size", "4"]
