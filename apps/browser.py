"""Watch a headless device's tracks in a browser, and draw a box there to follow an object."""

import argparse
import json
import secrets
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np

from utt_deploy import Annotator, InputError, Tracker, open_source

PAGE = Path(__file__).with_suffix(".html").read_bytes()
LOOPBACK = ("127.0.0.1", "localhost")
MAX_BODY_BYTES = 200


class Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, tracker: Tracker) -> None:
        super().__init__((host, port), Handler)
        self.root = "/" if host in LOOPBACK else f"/{secrets.token_urlsafe()}/"
        self.tracker, self.changed = tracker, threading.Condition()
        self.image: np.ndarray | None = None
        self.jpeg = b""


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        if (name := self.permitted()) == "":
            self.reply(HTTPStatus.OK, "text/html", PAGE)
        elif name == "stream":
            self.reply(HTTPStatus.OK, "multipart/x-mixed-replace; boundary=frame")
            with suppress(OSError):  # The page was closed.
                while True:
                    with self.server.changed:
                        self.server.changed.wait(1)
                    part = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % self.server.jpeg
                    self.wfile.write(part)
        else:
            self.reply(HTTPStatus.FORBIDDEN, "text/plain", b"use the address that was printed")

    def do_POST(self) -> None:
        # Another site's page cannot send this type without asking first, which we never allow.
        if self.permitted() != "box" or self.headers.get_content_type() != "application/json":
            return self.reply(HTTPStatus.FORBIDDEN, "text/plain")
        try:
            size = min(max(int(self.headers.get("Content-Length", 0)), 0), MAX_BODY_BYTES)
            xyxy = json.loads(self.rfile.read(size))
            with self.server.changed:
                target = self.server.tracker.add_target(self.server.image, xyxy=xyxy)
        except ValueError as error:
            return self.reply(HTTPStatus.BAD_REQUEST, "text/plain", str(error).encode())
        self.reply(HTTPStatus.OK, "text/plain", b"following target %d" % target)

    def permitted(self) -> str | None:
        """The name that is asked for. With no token, a foreign Host means a rebound DNS name."""
        root, host = self.server.root, self.headers.get("Host", "").split(":")[0]
        has_root = secrets.compare_digest(self.path[: len(root)].encode(), root.encode())
        return self.path[len(root) :] if has_root and (root != "/" or host in LOOPBACK) else None

    def reply(self, status: HTTPStatus, kind: str, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Paths hold the token."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="csi://0", help="default: a Jetson's camera")
    parser.add_argument("--model", default="utt-nano")
    parser.add_argument("--detector", help="default: none, so only your boxes are followed")
    parser.add_argument("--host", default=LOOPBACK[0], help="any other address gets a token")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    source, annotator = open_source(arguments.source), Annotator()
    tracker = Tracker(arguments.model, detector=arguments.detector, live=source.is_live)
    server = Server(arguments.host, arguments.port, tracker)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://{arguments.host}:{server.server_port}{server.root}", flush=True)
    while True:  # A file starts again at its end.
        started = time.monotonic()
        for frame in source:
            if not source.is_live:
                time.sleep(max(started + frame.time_seconds - time.monotonic(), 0))
            with server.changed:
                server.image, shown = frame.image, frame.image.copy()
                annotator.draw(shown, tracker.update(frame.image, time_seconds=frame.time_seconds))
                server.jpeg = cv2.imencode(".jpg", shown)[1].tobytes()
                server.changed.notify_all()


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(error) from None
    except KeyboardInterrupt:
        pass
