"""A web server that tries each way of putting a token in a response."""

import base64
import gzip
import hashlib
import io
import json
import os
import struct
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = b"E2aU7sJ0gF5dY1cH6bN3wZ8tR4pL9vX2mQ7k_phg"[::-1]
TEXT = b"before " + TOKEN + b" after"
go_on = threading.Semaphore(0)


def zipped() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("notes.txt", TEXT * 3)
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        pass

    def answer(self, body: bytes, headers: dict[str, str] | None = None, status: int = 200) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self) -> None:
        routes = {
            "/plain": lambda: self.answer(TEXT),
            "/gzip": lambda: self.answer(gzip.compress(TEXT), {"Content-Encoding": "gzip"}),
            "/deflate": lambda: self.answer(zlib.compress(TEXT), {"Content-Encoding": "deflate"}),
            "/brotli": lambda: self.answer(b"\x00\x01", {"Content-Encoding": "br"}),
            "/bomb": lambda: self.answer(gzip.compress(bytes(1 << 20)) * 65, {"Content-Encoding": "gzip"}),
            "/zip": lambda: self.answer(zipped()),
            "/part": lambda: self.answer(TOKEN[:20], {"Content-Range": "bytes 0-19/40"}, 206),
            "/cut": lambda: self.answer(TOKEN[:20], {"Content-Length": "40"}),
            "/garbage": lambda: self.wfile.write(TEXT + b"\r\n\r\n"),
            "/card": lambda: self.answer(b"card 4539 1488 " + b"0343 6467\n"),
            "/secret": lambda: self.answer(os.environ["API_KEY"].encode()),
            "/asked": lambda: self.answer(json.dumps({"path": self.path, **self.headers}).encode()),
            "/moved": lambda: self.answer(b"", {"Location": "http://localhost:8000/plain"}, 302),
            "/headers": lambda: self.answer(b"", {
                "X-Debug": TEXT.decode(), "Set-Cookie": "a=b; DOMAIN =preview.test; Path=/",
                "Clear-Site-Data": '"*"', "Cache-Control": "public, max-age=9999",
            }),
            "/go-on": lambda: (go_on.release(), self.answer(b"")),
            "/events": self.events,
            "/socket": self.socket,
        }
        routes.get(self.path.split("?")[0], lambda: self.answer(b"", status=404))()

    def events(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"data: first\n\ndata: " + TOKEN[:20])
        go_on.acquire()
        self.wfile.write(TOKEN[20:] + b"\n\n")

    def frame(self, head: int, data: bytes) -> None:
        size = bytes([len(data)]) if len(data) < 126 else b"\x7f" + struct.pack(">Q", len(data))
        self.wfile.write(bytes([head]) + size + data)

    def socket(self) -> None:
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-" + "47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Protocol: chat\r\n")
        self.wfile.write(b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        while (head := self.rfile.read(6)) and head[0] != 0x88:
            word = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            if word == b"token":
                self.frame(0x01, TEXT[:25])
                self.frame(0x80, TEXT[25:])
            elif word == b"zip":
                self.frame(0x82, zipped())
            elif word == b"large":
                self.frame(0x82, bytes(5 << 20))
            elif word == b"bye":
                self.frame(0x88, struct.pack(">H", 4000) + TEXT)
            else:
                self.frame(0x81, word)


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
