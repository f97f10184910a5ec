"""A guest book: static pages, a JSON API, and live updates as server-sent events."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

entries: list[str] = json.loads(Path("entries.json").read_text())
changed = threading.Condition()


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/entries":
            super().do_GET()
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        sent = 0
        while True:
            with changed:
                while sent == len(entries):
                    changed.wait()
                entry = entries[sent]
            self.wfile.write(f"data: {json.dumps(entry)}\n\n".encode())
            sent += 1

    def do_POST(self) -> None:
        entry = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with changed:
            entries.append(entry)
            Path("entries.json").write_text(json.dumps(entries))
            changed.notify_all()
        self.send_response(204)
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", 8000), partial(Handler, directory="site")).serve_forever()
