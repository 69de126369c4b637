"""Serves a folder on the loopback by range requests, and logs each one.

It runs as a process of its own, since GDAL can hold Python's lock while it waits for an answer.
A name that starts with a status, `cut` or `whole` and a dash is the rest of the name, served badly.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        fault, name = re.fullmatch(r"(?:(\d{3}|cut|whole)-)?(.*)", name).groups("")
        file = Path(sys.argv[1], name)
        content = file.read_bytes() if file.is_file() else b""
        status, headers = int(fault) if fault.isdigit() else 200 if content else 404, {}
        body, start = content if status == 200 else b"", 0
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if body and wanted and fault != "whole":
            start = int(wanted[1])
            status, body = 206, content[start : int(wanted[2]) + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
        if self.command == "HEAD" and "?" in self.path:
            status = 403  # as for a URL that is signed for GET
        sent = b"" if self.command == "HEAD" else body
        with Path(sys.argv[1], "log").open("a") as log:
            request = {"path": self.path, "bytes": len(sent), "key": self.headers["Authorization"]}
            print(json.dumps(request), file=log)
        self.send_response(status)
        for header, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(sent[: max(0, len(content) // 2 - start)] if fault == "cut" else sent)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *arguments: None  # a client may hang up
    print(server.server_port, flush=True)
    server.serve_forever()
