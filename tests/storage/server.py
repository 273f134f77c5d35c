"""A web server on loopback that serves a folder by ranges, late or badly if asked to."""

import os
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder, latency=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.latency = folder, latency
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = iter(())
        """For each coming request: None, a status, "reset", "cut", "stall", "hang" or "whole"."""
        self.signature = ""
        """The query that each request must have."""
        self.left_out = ()
        """Headers that no answer has."""
        self.missing_status = 404
        self.asked = set()
        """The paths of the requests, as they were spelled."""
        self.sent = []
        """The size of each answer's body."""
        self.stopped = threading.Event()
        self.gave_up_hanging = False

    def handle_error(self, request, client_address):
        """Clients hang up on a stalled or unwanted answer."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        fault = next(server.faults, None)
        server.asked.add(url.path)
        time.sleep(1 if fault == "stall" else server.latency)
        path = f"{server.folder}{unquote(url.path)}"
        if fault == "hang":
            server.gave_up_hanging = not server.stopped.wait(20)
        if fault in ("reset", "hang"):
            return self.reset()
        if isinstance(fault, int):
            return self.answer(fault, f"cannot serve {self.path}".encode())
        if "list-type" in url.query:
            return self.answer(200, listing(Path(path), parse_qs(url.query)), None, fault)
        if url.query != server.signature:
            return self.answer(403, f"wrong signature: {url.query}".encode())
        if not os.path.isfile(path):
            return self.answer(server.missing_status, b"")
        with open(path, "rb") as file:
            info = os.fstat(file.fileno())
            headers = {"Last-Modified": self.date_time_string(info.st_mtime)}
            headers["ETag"] = f'"{info.st_size}-{info.st_mtime_ns}"'
            headers = {name: x for name, x in headers.items() if name not in server.left_out}
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if not span or fault == "whole":
                return self.answer(200, file.read(), headers)
            first, last = int(span[1]), min(int(span[2]), info.st_size - 1)
            if first > last:
                return self.answer(416, b"")
            headers["Content-Range"] = f"bytes {first}-{last}/{info.st_size}"
            self.answer(206, os.pread(file.fileno(), last + 1 - first, first), headers, fault)

    do_HEAD = do_GET

    def answer(self, status, body, headers=None, fault=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else body
        self.server.sent.append(len(body))
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        if fault == "cut":
            self.close_connection = True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def log_message(self, *_):
        pass


def listing(bucket, query):
    """What S3 answers, on one page."""
    prefix = query.get("prefix", [""])[0]
    files = (bucket / prefix).glob("*" if "delimiter" in query else "**/*")
    keys = sorted(str(file.relative_to(bucket)) for file in files if file.is_file())
    about = "<Size>1</Size><LastModified>2024-01-01T00:00:00Z</LastModified>"
    contents = "".join(f"<Contents><Key>{key}</Key>{about}</Contents>" for key in keys)
    return f"<ListBucketResult>{contents}</ListBucketResult>".encode()


@contextmanager
def serving(folder, latency=0):
    with Server(folder, latency) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
            thread.join()
