import pytest

import vqa_prep
from tests.support import SETTINGS, make_data


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A directory with `qa.csv`, `photos`, and `out` made from them."""
    home = tmp_path_factory.mktemp("prepared")
    make_data(home)
    vqa_prep.prepare(
        home / "qa.csv", home / "out", images=home / "photos", settings=SETTINGS, shard_size=2
    )
    return home
