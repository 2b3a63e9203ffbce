import random
import tomllib
from importlib.resources import files

import pytest

from tests.data.samples import zipped
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.streams import outer_file
from vqa_prep.core.transfer import download_zip
from vqa_prep.datasets.download import DATASETS, plan

BLOCK = 1 << 16
OLD, NEW = (zipped({"data": random.Random(seed).randbytes(5 * BLOCK)}) for seed in (0, 1))


@pytest.fixture
def fetch(server, tmp_path):
    server.files["a.zip"] = OLD

    def fetch():
        download_zip(f"{server.url}/a.zip", tmp_path / "a.zip")
        return (tmp_path / "a.zip").read_bytes()

    return fetch


def interrupt(server, fetch, tmp_path):
    server.cuts = [2 * BLOCK, 0, 0, 0]
    with pytest.raises(VqaPrepError, match="Run the command again to resume"):
        fetch()
    assert not (tmp_path / "a.zip").exists()


def test_a_broken_connection_resumes_and_a_rerun_fetches_nothing(server, fetch):
    server.cuts = [BLOCK, 2 * BLOCK]
    assert fetch() == fetch() == OLD
    assert [start for _, start in server.requests] == [0, BLOCK, 3 * BLOCK]


def test_the_next_run_resumes(server, fetch, tmp_path):
    interrupt(server, fetch, tmp_path)
    assert fetch() == OLD
    assert server.requests[-1] == ("a.zip", 2 * BLOCK)


def test_a_file_that_changed_meanwhile_starts_again(server, fetch, tmp_path):
    interrupt(server, fetch, tmp_path)
    server.files["a.zip"] = NEW
    assert fetch() == NEW


def test_a_server_without_ranges_starts_again(server, fetch, tmp_path):
    interrupt(server, fetch, tmp_path)
    server.ranges = False
    assert fetch() == OLD


@pytest.mark.parametrize("left", [OLD, OLD + b"more"], ids=["whole", "too long"])
def test_a_part_file_with_nothing_left_to_fetch(fetch, write, left):
    write("a.zip.part", left)
    assert fetch() == OLD


def test_a_refusal_or_a_login_page_is_not_kept(server, fetch, tmp_path):
    server.files["a.zip"] = b"<html>Sign in</html>"
    with pytest.raises(VqaPrepError, match="did not send a zip"):
        fetch()
    server.files.clear()
    with pytest.raises(VqaPrepError, match="404"):
        fetch()
    assert list(tmp_path.glob("a.zip*")) == []


def test_someone_elses_file_is_left_alone(fetch, write, tmp_path):
    write("a.zip", "mine")
    with pytest.raises(VqaPrepError, match="not a whole zip"):
        fetch()
    assert (tmp_path / "a.zip").read_text() == "mine"


@pytest.mark.parametrize("name", DATASETS)
def test_the_config_finds_every_file_that_download_leaves(name):
    config = tomllib.loads((files("vqa_prep.configs") / f"{name}.toml").read_text())
    for split, paths in config["splits"].items():
        for key in paths.keys() - {"optional"}:
            assert plan(name, [split]).keys() & map(outer_file, paths[key]), (split, key)


def test_splits_and_images_can_be_left_out():
    assert list(plan("vqa2", ["val"], images=False)) == [
        "v2_Questions_Val_mscoco.zip",
        "v2_Annotations_Val_mscoco.zip",
    ]
    with pytest.raises(UsageError, match="okvqa has no split 'test'"):
        plan("okvqa", ["test"])
