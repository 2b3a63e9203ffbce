"""A job that was taken for dead finds out, changes nothing more, and says what happened."""

import random
import threading
import time
import zipfile
from io import BytesIO
from itertools import cycle
from types import SimpleNamespace

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.data.server import FileServer
from tests.support import manifest, write_csv
from vqa_prep.answers import stage as answer_stage
from vqa_prep.core import files, locks, transfer
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop.target import Target, one_at_a_time
from vqa_prep.store.folder import Folder
from vqa_prep.store.locks import locked

BLOCK = 1 << 16


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as on a mount where it excludes nobody
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0.2)


@pytest.fixture
def silent(monkeypatch):
    """Stop leases from being renewed, as if their jobs were paused."""
    monkeypatch.setattr(locks._Lease, "_renew", lambda *_: None)


def taken_over():
    return pytest.raises(VqaPrepError, match="another took")


def as_another_job(work):
    """Run `work` without this job's locks, as another process would."""
    ours, locks._held[:] = list(locks._held), []
    try:
        work()
    finally:
        locks._held[:] = ours


def take_over(lock):
    with lock:
        pass


def pause_once(monkeypatch, owner, name, meanwhile):
    """Let another job do `meanwhile` just before the first call of a function."""
    real = getattr(owner, name)

    def paused(*arguments, **keywords):
        monkeypatch.setattr(owner, name, real)
        as_another_job(meanwhile)
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, paused)


@pytest.mark.parametrize("rival_is_done", [False, True])
@pytest.mark.parametrize("clocks_stand_still", [False, True])
def test_a_late_renewal_does_not_bring_a_lease_back(
    tmp_path, monkeypatch, rival_is_done, clocks_stand_still
):
    folder, write = Folder(f"memory://{tmp_path.name}"), MemoryFileSystem.pipe_file
    sent, arrive, arrived = threading.Event(), threading.Event(), threading.Event()

    def delayed(self, *arguments):
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", write)
        sent.set()
        assert arrive.wait(30)
        write(self, *arguments)
        arrived.set()

    def renewal_arrives():
        if clocks_stand_still:  # as in a virtual machine that was suspended
            clocks = SimpleNamespace(time=lambda: wall, monotonic=lambda: steady, sleep=time.sleep)
            monkeypatch.setattr(locks, "time", clocks)
        arrive.set()
        assert arrived.wait(30)

    def rival():
        with locked(folder):
            if not rival_is_done:
                renewal_arrives()
            folder.write_bytes("manifest.json", b"theirs")
        if rival_is_done:
            renewal_arrives()

    wall, steady = time.time(), time.monotonic()
    with taken_over(), locked(folder):
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", delayed)
        assert sent.wait(30)
        as_another_job(rival)
        folder.write_bytes("manifest.json", b"ours")
    assert folder.read_bytes("manifest.json") == b"theirs"
    assert folder.names(".work/locks") == []


def test_a_lease_that_is_renewed_is_not_taken(tmp_path, monkeypatch):
    """Show a waiting job an empty renewal again and again, as it may see one being written."""
    (lease := tmp_path / "a.elsewhere.alone").touch()
    seconds, renewals = iter(range(1000)), cycle([b"", b"whole"])
    looks = iter(range(10, -1, -1))

    def sleep(_):
        assert lease.exists()
        (tmp_path / f"{lease.name}.renewal").write_bytes(next(renewals))
        if not next(looks):
            lease.unlink()

    monkeypatch.setattr(locks, "time", SimpleNamespace(monotonic=seconds.__next__, sleep=sleep))
    take_over(locks.lock(tmp_path / "a"))
    assert next(looks, None) is None


@pytest.mark.parametrize("change", ["remove", "move", "write", "replace"])
def test_a_paused_job_changes_nothing_more(tmp_path, silent, change):
    folder = Folder(tmp_path)
    folder.write_bytes("a", b"first")
    with taken_over(), locked(folder):
        take_over(locked(folder))
        if change == "remove":
            folder.remove("a")
        elif change == "move":
            folder.move("a", "b")
        elif change == "write":
            folder.write_bytes("a", b"second")
        else:  # as training saves a checkpoint
            with files.atomic_path(tmp_path / "a") as path:
                path.write_bytes(b"second")
    assert folder.read_bytes("a") == b"first"


def test_a_loss_after_the_last_write_is_reported_and_other_folders_go_on(tmp_path, silent):
    with taken_over(), locked(Folder(tmp_path / "out")):
        take_over(locked(Folder(tmp_path / "out")))
        Folder(tmp_path / "out2").write_bytes("a", b"")
    assert (tmp_path / "out2/a").exists()


def test_an_error_of_a_job_that_holds_its_lease_is_left_alone(tmp_path):
    with pytest.raises(FileNotFoundError), locked(Folder(tmp_path)):
        (tmp_path / "a").read_bytes()


def test_a_job_whose_files_the_next_one_deleted_names_the_cause(
    cli, tmp_path, out, monkeypatch, silent
):
    write_csv(tmp_path / "train.csv", [("a.png", "Is it red?", "yes")])

    def second():
        with locked(Folder(out)):
            for chunk in out.glob(".work/inputs/*.parquet"):
                chunk.unlink()

    pause_once(monkeypatch, answer_stage, "read_table", second)
    said = cli("answers", tmp_path / "train.csv", "-o", out, status=1)
    assert f"another took {out} over" in said
    cli("answers", tmp_path / "train.csv", "-o", out)
    assert list(manifest(out)["splits"]) == ["train"]


def test_an_export_that_lost_its_lease_publishes_nothing(cli, job, tmp_path, monkeypatch, silent):
    cli(*job)
    tars = tmp_path / "tars"
    pause_once(monkeypatch, Target, "publish", lambda: take_over(one_at_a_time(tars)))
    assert "another took" in cli("export", "webdataset", tmp_path / "out", "-o", tars, status=1)
    assert not list(tars.glob("[!.]*"))


def zip_of(seed):
    with zipfile.ZipFile(stream := BytesIO(), "w") as archive:
        archive.writestr("data", random.Random(seed).randbytes(5 * BLOCK))
    return stream.getvalue()


@pytest.mark.parametrize("then", ["only locks", "finishes", "finishes a newer file"])
def test_a_download_that_lost_its_lease_neither_publishes_nor_spoils_the_file(
    tmp_path, monkeypatch, silent, then
):
    old, new, target = zip_of(0), zip_of(1), tmp_path / "a.zip"
    served = new if then == "finishes a newer file" else old
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def second():
        if then == "only locks":
            take_over(locks.lock(tmp_path / ".a.zip.lock"))
            return
        with FileServer() as other:  # a server answers one request at a time
            other.files["a.zip"] = served
            transfer.download_zip(f"{other.url}/a.zip", target)

    def pause_when_resuming(_):  # the first job then has the partial file open, and writes the rest
        pause_once(monkeypatch, transfer, "progress", second)

    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=pause_when_resuming))
    with FileServer() as server, taken_over():
        server.files["a.zip"], server.cuts = old, [2 * BLOCK]
        transfer.download_zip(f"{server.url}/a.zip", target)
    assert not target.exists() if then == "only locks" else target.read_bytes() == served
