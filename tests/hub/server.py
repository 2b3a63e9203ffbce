"""The few routes of the hub that its file system uses, for one folder, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def entry(root, path):
    described = {"path": str(path.relative_to(root)), "oid": "0" * 40}
    if path.is_dir():
        return described | {"type": "directory"}
    content = path.read_bytes()
    described |= {"type": "file", "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return described | ({"lfs": lfs} if path.suffix == ".parquet" else {})


@contextmanager
def hub(root):
    """Yield the endpoint, and a list that gains the name of each file that is downloaded."""
    downloaded = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            route = re.search(r"/(tree|resolve)/main/?(.*)", unquote(url.path))
            if route is None:
                return self.reply({"id": "me/data", "sha": "0" * 40})
            if not (path := root / route[2]).exists() or (route[1] == "tree") != path.is_dir():
                return self.reply({}, 404)
            if route[1] == "tree":
                inside = (
                    path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
                )
                return self.reply([entry(root, each) for each in inside])
            downloaded.append(path.name)
            first, last = re.findall(r"\d+", self.headers.get("Range", "0-999999999"))
            return self.reply(path.read_bytes()[int(first) : int(last) + 1], 206)

        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            self.reply([entry(root, root / name) for name in asked if (root / name).exists()])

        def reply(self, body, status=200):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", downloaded
        server.shutdown()
