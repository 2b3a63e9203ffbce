import errno
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest

from vqa_prep.core import locks as leases
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.processes import Background
from vqa_prep.core.records import Regions
from vqa_prep.store import locks
from vqa_prep.store.folder import Folder
from vqa_prep.store.region_files import RegionWriter, StoredImage, cast_features


def refuse(number):
    def call(*_):
        raise OSError(number, "refused")

    return call


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_first_writer_wins(tmp_path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr("os.link", refuse(errno.EPERM))
    folder = Folder(tmp_path)
    for text in ("first", "second"):
        with folder.scratch() as path:
            path.write_text(text)
            folder.publish(path, "regions/a.h5", replace=False)
    assert folder.read_bytes("regions/a.h5") == b"first"
    assert folder.names(".work/tmp") == []


@pytest.mark.parametrize(("value", "message"), [(70000.0, "float32"), (np.nan, "NaN")])
def test_features_that_float16_cannot_hold(tmp_path, value, message):
    regions = Regions(1, 1, np.zeros((1, 4)), np.full((1, 2), value, np.float32))
    with RegionWriter(tmp_path, "float16") as writer, pytest.raises(VqaPrepError, match=message):
        writer.add(StoredImage(1, "a.jpg", regions))


@pytest.fixture(params=["flock", "lease"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "lease":
        monkeypatch.setattr("fcntl.flock", refuse(errno.ENOSYS))
        monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    return Folder(tmp_path)


def test_a_lock_admits_one_at_a_time(folder):
    inside, most = [], []

    def work():
        with locks.locked(folder):
            inside.append(1)
            time.sleep(0.05)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 4


def test_shares_admit_each_other_but_no_publisher(folder):
    entered = threading.Event()

    def publisher():
        with locks.locked(folder):
            entered.set()

    with locks.locked(folder, shared=True), locks.locked(folder, shared=True):
        threading.Thread(target=publisher).start()
        assert not entered.wait(0.3)
    assert entered.wait(30)


def test_a_dead_jobs_lease_expires(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", refuse(errno.ENOSYS))
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(leases, "EXPIRE_SECONDS", 0.2)
    folder = Folder(tmp_path)
    folder.write_json(".work/locks/folder.dead.alone", "stale")
    with locks.locked(folder):
        assert not folder.exists(".work/locks/folder.dead.alone")


def test_every_float16_that_is_not_finite_is_refused():
    for value in np.arange(2**16, dtype=np.uint16).view(np.float16):
        features = np.array([[1, value]], np.float16)
        with nullcontext() if np.isfinite(value) else pytest.raises(VqaPrepError, match="NaN"):
            cast_features(features, "float16", "a.png")


def test_two_pieces_are_written_at_once_and_neither_failure_is_lost():
    both = threading.Barrier(2, timeout=30)

    def piece(fails):
        both.wait()
        if fails:
            raise OSError("disk full")

    for failing in (0, 1):
        background = Background(2)
        for number in (0, 1):
            background.start(piece, number == failing)
        with pytest.raises(OSError, match="disk full"):
            background.close()
