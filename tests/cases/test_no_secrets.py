"""A URL's query and credentials reach its server, and no file or message."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import LIGHT, draw, manifest, rows, write_csv
from vqa_prep.core import urls

SECRET = "s3cr3t"
TEXT = ["--stages=tokens", "--set=tokens.glove=none"]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Forget the secrets, as a new command would."""
    monkeypatch.setenv(urls.VARIABLE, "{}")
    return lambda: monkeypatch.setenv(urls.VARIABLE, "{}")


@pytest.fixture
def server():
    """Serves `files`, which are keyed by path and query together."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = self.server.files.get(self.path)
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            part = (data or b"")[int(first) : int(last) + 1 if last else None]
            self.send_response(403 if data is None else 206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            return part

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.url = {}, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def assert_no_secret(said, folder):
    assert SECRET not in said
    assert not [
        p for p in Path(folder).rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()
    ]


def test_signed_urls(cli, out, server, new_process):
    draw(Path("a.png"), 3)
    with zipfile.ZipFile(photos := io.BytesIO(), "w") as archive:
        archive.write("a.png")

    def signed(number):
        query = f"?X-Amz-Signature={SECRET}{number}"
        server.files = {
            f"/val.csv{query}": b"image,question\na.png,Why?\n",
            f"/p.zip{query}": photos.getvalue(),
        }
        new_process()
        return [
            "prepare",
            f"{server.url}/val.csv{query}",
            f"--images={server.url}/p.zip{query}",
            "-o",
            out,
            *LIGHT,
        ]

    said = cli(*signed(1), "--workers=2")
    assert len(rows(out, "val")) == 1
    again = cli(*signed(2))
    assert "Computed" not in again
    said += again + cli(*signed(3), "--slurm=2", "--sbatch=--export=NONE", "--dry-run")
    assert f"--export={urls.VARIABLE}" in said
    new_process()
    write_csv("train.csv", [("a.png", "How?", "so")])
    said += (
        cli("prepare", "train.csv", "-o", out) + cli("report", out) + cli("status", out, "--json")
    )
    said += cli("prepare", f"{server.url}/absent.csv?sig={SECRET}", "-o", out, status=2)
    assert list(manifest(out)["splits"]) == ["val", "train"]
    assert_no_secret(said, out)


def test_a_token_before_the_host_and_a_url_in_a_config(cli, out, server):
    server.files = {"/qa.csv": b"question\nWhy?\n"}
    url = server.url.replace("//", f"//{SECRET}@") + "/qa.csv"
    Path("job.toml").write_text(f'[splits.train]\nquestions = "{url}"\n')
    assert_no_secret(cli("prepare", "job.toml", "-o", out, *TEXT) + cli("report", out), out)


def test_two_queries_are_two_files(cli, out, server, new_process):
    server.files = {"/export?gid=1": b"question\nWhy?\n", "/export?gid=2": b"question\nHow?\n"}
    cli("prepare", f"{server.url}/export?gid=1", "-o", out, *TEXT)
    new_process()
    assert "would replace" in cli(
        "prepare", f"{server.url}/export?gid=2", "-o", out, *TEXT, status=1
    )
    cli("prepare", f"{server.url}/export?gid=2", "-o", out, *TEXT, "--split=val")
    assert [rows(out, split)[0]["question"] for split in ("train", "val")] == ["Why?", "How?"]


def test_a_signed_url_in_a_cell(cli, out):
    write_csv("qa.csv", [(f"https://example.org/a.png?sig={SECRET}", "Why?", "so")])
    cli("answers", "qa.csv", "-o", out)
    assert SECRET not in rows(out)[0]["image_id"]


def test_a_secret_that_the_first_release_stored_is_removed(cli, out):
    write_csv("qa.csv", [("a.png", "Why?", "so")])
    cli("answers", "qa.csv", "-o", out)
    (out / ".work/question-hashes.json").rename(out / ".work/input-hashes.json")
    for path in (out / "manifest.json", out / ".work/job.json", out / ".work/input-hashes.json"):
        url = json.dumps(f"https://example.org/qa.csv?sig={SECRET}")
        path.write_text(path.read_text().replace(json.dumps(str(out.parent / "qa.csv")), url))
    said = cli("report", out) + cli("answers", "qa.csv", "-o", out)
    assert_no_secret(said, out)


def test_a_container_is_no_secret():
    url = "abfs://container@account.dfs.core.windows.net/qa.csv"
    assert urls.hide(url) == url
    assert "container@account" in urls.hide(f"{url}?sig={SECRET}")


@given(
    st.sampled_from(["", f"{SECRET}@"]),
    st.text("ab=&/@?#%", max_size=6),
    st.sampled_from(["", "/x.png"]),
)
def test_a_hidden_url_is_revealed_whole_and_may_be_extended(credentials, query, inside):
    safe = urls.hide(f"https://{credentials}host/photos?{SECRET}{query}")
    assert SECRET not in safe and urls.hide(safe) == safe
    assert urls.reveal(safe + inside) == f"https://{credentials}host/photos{inside}?{SECRET}{query}"
    assert SECRET not in urls.redact(f"403, url='{urls.reveal(safe)}'")
