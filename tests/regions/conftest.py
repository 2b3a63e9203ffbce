import functools

import pytest

from tests.regions import oracle


@pytest.fixture(scope="session")
def seeded(shared, tmp_path_factory):
    """Return a function from `hub` or `milvlg` to the oracle's checkpoint in that layout."""
    folder = tmp_path_factory.mktemp("seeded")
    yield functools.cache(lambda layout: oracle.seeded_checkpoint(shared, layout, folder))
    for path in folder.iterdir():  # 262 MB each
        path.unlink()
