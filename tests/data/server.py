"""A loopback file server that honours ranges, and can break off or ignore them."""

import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer


class FileServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # (name, first byte sent)
        self.cuts = []  # for each coming response, the bytes after which it breaks off
        self.ranges = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        if name not in self.server.files:
            self.send_error(404)
            return
        data = self.server.files[name]
        etag = f'"{zlib.crc32(data)}"'
        start = 0
        if self.server.ranges and self.headers.get("If-Range", etag) == etag:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((name, start))
        if start >= len(data):
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{len(data)}")
        elif start:
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(data[start:])))
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(data[start:][: self.server.cuts.pop(0) if self.server.cuts else None])

    def log_message(self, *_):
        pass
