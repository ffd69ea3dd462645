"""Serve a guard over HTTP, with a monitor: python examples/serve.py guard.onnx PORT

POST an image file's bytes, and get its verdict as JSON, with any alarm that is on. One monitor
watches one camera, so this answers one request at a time. It listens only on this machine.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import demur

MOST_BYTES = 20_000_000


def server_for(guard: demur.Guard, port: int) -> HTTPServer:
    monitor = guard.monitor()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10  # seconds, so that a stalled client cannot hold up the camera

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not (length.isdecimal() and int(length) <= MOST_BYTES):
                return self.reply(413, error=f"Give a Content-Length of at most {MOST_BYTES}.")
            try:
                verdict = guard.predict(self.rfile.read(int(length)))
            except demur.ImageError as error:
                return self.reply(400, error=str(error))
            monitor.update(verdict)
            answer = {
                "label": verdict.label,
                "rejected": verdict.rejected,
                "reason": verdict.reason,
            }
            return self.reply(200, **answer, alarm=monitor.alarm and str(monitor.alarm))

        def reply(self, status: int, **fields: object) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(fields).encode())

    return HTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    server_for(demur.load(sys.argv[1]), int(sys.argv[2])).serve_forever()
