"""Test jobs on stand-ins for clusters' mounts and cloud stores, built from their documentation."""

import hashlib
import os
import subprocess
import sys
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.support import LIGHT, content, environment, make_data
from vqa_prep.core import files, locks, transfer
from vqa_prep.store.folder import Folder

SIGNS = {
    "adlfs": lambda digest: {"etag": f'"{digest}"', "last_modified": datetime.now(UTC)},
    "hub": lambda digest: {"blob_id": digest, "lfs": None, "last_commit": None},
}


@pytest.fixture
def store(monkeypatch):
    """Return a function that makes `abfs://` a store in memory, which reports the given keys."""

    def register(signs):
        class Store(MemoryFileSystem):
            protocol, store, pseudo_dirs, cachable = "abfs", {}, [""], False

            @classmethod
            def _strip_protocol(cls, path):
                return super()._strip_protocol(path.removeprefix("abfs://"))

            def info(self, path, **options):
                info = {key: super(Store, self).info(path)[key] for key in ("name", "size", "type")}
                if info["type"] == "file":
                    info |= signs(hashlib.sha1(self.store[info["name"]].getvalue()).hexdigest())
                return info

            def ls(self, path, detail=True, **options):
                names = super().ls(path, detail=False)
                return [self.info(name) for name in names] if detail else names

            def find(self, path, maxdepth=None, withdirs=False, detail=False, **options):
                names = super().find(path, maxdepth, withdirs)
                return {name: self.info(name) for name in names} if detail else names

            def put_file(self, local, remote, overwrite=True, **ignored):
                if not overwrite and self._strip_protocol(remote) in self.store:
                    raise FileExistsError
                super().put_file(local, remote)

        monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "abfs", Store)
        return fsspec.filesystem("abfs")

    return register


@pytest.mark.parametrize("service", SIGNS)
def test_shares_finish_on_a_store_with_its_own_keys(cli, tmp_path, store, service):
    cli(*make_data(tmp_path / "data"), "-o", tmp_path / "clean")
    fs = store(SIGNS[service])
    fs.put(str(tmp_path / "data"), "/data", recursive=True)
    job = ["prepare", "abfs://data/qa.csv", "--images=abfs://data/photos", *LIGHT]
    job += ["-o", "abfs://out", "--shard-size=2"]
    for task in range(2):
        cli(*job, f"--task={task}/2")
    assert "regions" not in cli(*job, "--finish").partition("Computed:")[2].splitlines()[0]
    fs.get("/out", str(tmp_path / "out"), recursive=True)
    assert content(tmp_path / "out") == content(tmp_path / "clean")

    before = files.stamp("abfs://data/qa.csv")
    fs.pipe_file("/data/qa.csv", fs.cat_file("/data/qa.csv").swapcase())
    assert files.stamp("abfs://data/qa.csv") != before


def test_the_first_writer_wins_where_the_mode_is_ignored(store, monkeypatch):
    fs, folder = store(SIGNS["adlfs"]), Folder("abfs://out")
    monkeypatch.setattr(type(fs), "exists", lambda *_: False)  # both writers looked too early
    for text in ("first", "second"):
        with folder.scratch() as path:
            path.write_text(text)
            folder.publish(path, "regions/a.h5", replace=False)
    assert folder.read_bytes("regions/a.h5") == b"first"


def test_a_mount_that_answers_flock_with_524(cli, job, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(transfer, "_download", lambda url, target: target.touch())
    cli(*job)
    cli("export", "webdataset", tmp_path / "out", "-o", tmp_path / "tars")
    assert transfer.download_zip("unused", tmp_path / "cache/a.zip")


def on_a_node(name, code, *arguments):
    """Start a process that has another host name, and whose `flock` excludes nobody."""
    node = f"import fcntl, socket; fcntl.flock = lambda *_: 0; socket.gethostname = {name!r}.lower"
    command = [sys.executable, "-c", f"{node}\n{code}", *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=environment(), text=True, **pipes)


def test_two_nodes_whose_flock_is_their_own_take_turns(cli, job, out, tmp_path):
    main = "from vqa_prep.cli.main import main; main()"
    # The first stops with a shard half written, which a second job would clear away.
    pausing = (
        "from vqa_prep.store.folder import Folder\n"
        "publish = Folder.publish\n"
        "def pause(self, path, name, replace):\n"
        "    if name.startswith('regions/'):\n"
        "        Folder.publish = publish; print('paused', flush=True); input()\n"
        "    publish(self, path, name, replace=replace)\n"
        "Folder.publish = pause\n"
    )
    with on_a_node("one", pausing + main, *job) as first:
        assert "paused\n" in iter(first.stdout.readline, "")
        with on_a_node("two", main, *job) as second:
            said = second.stderr.readline()
            errors = first.communicate("\n")[1], second.communicate()[1]
    assert "Waiting for another job" in said
    assert (first.returncode, second.returncode) == (0, 0), errors
    cli("verify", out)
    cli(*job, "-o", tmp_path / "clean")
    assert content(out) == content(tmp_path / "clean")


def test_a_job_killed_on_this_machine_is_not_waited_for(tmp_path, monkeypatch):
    code = (
        "import os, sys; from vqa_prep.core.locks import lock\nwith lock(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a"], env=environment(), check=True)
    assert len(os.listdir(tmp_path)) == 2
    monkeypatch.setattr(locks.time, "sleep", lambda _: pytest.fail("it waited"))
    with locks.lock(tmp_path / "a"):
        pass
    assert os.listdir(tmp_path) == ["a"]
