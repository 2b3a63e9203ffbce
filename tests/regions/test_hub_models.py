"""Models by their hub id, from a stand-in hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from tests.regions.tiny import encode, picture
from tests.regions.tiny_encoders import save_encoder
from tests.support import manifest, run
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.model_files import is_hub_id
from vqa_prep.regions.weights.weights import are_default

COMMITS = {"main": "a" * 40, "refs/pr/3": "b" * 40, "b" * 40: "b" * 40}
REFUSED = {"some/gated": (401, "GatedRepo"), "some/typo": (401, "RepoNotFound")}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Serve some/model, whose two commits hold different models. Yield their folder and its URL."""
    root = tmp_path_factory.mktemp("hub")
    save_encoder("siglip", root / ("a" * 40))
    save_encoder("dinov2", root / ("b" * 40))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, _, name = rest.partition("/")
            commit = COMMITS.get(unquote(revision))
            file = root / str(commit) / name
            status, code = REFUSED.get(repository, (200, ""))
            if not code and not file.is_file():
                status, code = 404, "EntryNotFound" if commit else "RevisionNotFound"
            content = b"" if code else file.read_bytes()
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", commit or "")
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield root, f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.fixture
def extract(hub, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.png").write_bytes(encode(picture(40, 40)))

    def command(weights, out="out", **more):
        env = {"HF_ENDPOINT": hub[1], "HF_HOME": str(tmp_path / "cache"), "HF_TOKEN": ""}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1", **more}
        job = ["regions", "photos", "-o", out, "--detector=grid", "--weights", weights]
        return run(*job, env=env, cwd=tmp_path)

    return command


@pytest.mark.parametrize(
    ("weights", "advice"),
    [
        ("some/gated", ["is gated", "https://huggingface.co/some/gated", "hf auth login"]),
        ("some/typo", ["no such model, or it is private"]),
        ("some/model@v9", ["no commit, tag or branch 'v9'"]),
    ],
)
def test_a_refusal_of_the_hub_says_what_to_do(extract, weights, advice):
    done = extract(weights)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert all(words in done.stderr for words in advice), done.stderr


def test_a_revision_gives_that_commits_weights_and_then_needs_no_network(extract, hub, tmp_path):
    pinned = hashlib.sha256((hub[0] / ("b" * 40) / "model.safetensors").read_bytes()).hexdigest()
    runs = [("refs/pr/3", {}), ("b" * 40, {"HF_HUB_OFFLINE": "1"})]
    for number, (revision, env) in enumerate(runs):
        done = extract(f"some/model@{revision}", str(number), **env)
        assert done.returncode == 0, done.stderr
        stage = manifest(tmp_path / str(number))["stages"]["regions"]
        assert stage["identity"]["weights_sha256"] == pinned


def test_what_counts_as_a_hub_id():
    assert all(map(is_hub_id, ["a/b", "a/b@v1.0", "a/b@refs/pr/3"]))
    assert not any(map(is_hub_id, ["a/b@", "a/b@../c", "a/b/c@d", "runs/a@2.pth"]))
    assert are_default(RegionSettings(weights="unc-nlp/frcnn-vg-finetuned@0123abc"))
