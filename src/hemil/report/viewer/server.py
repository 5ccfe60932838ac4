"""The viewer's web server: loopback only, and nothing without the token."""

import contextlib
import io
import json
import logging
import re
import secrets
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from PIL import Image

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.report.viewer.catalogue import Catalogue
from hemil.store import Results

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {
    # OpenSeadragon writes its own styles.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; worker-src blob:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    # Patients' tissue stays out of the browser's cache on disk.
    "Cache-Control": "no-store",
}


class Reply(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK


def _json(value: object) -> Reply:
    return Reply(json.dumps(value, separators=(",", ":")).encode(), "application/json")


def _image(picture: Image.Image, kind: str, **options: Any) -> Reply:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return Reply(file.getvalue(), f"image/{kind}")


def _refusal(status: HTTPStatus, text: str) -> Reply:
    return Reply(text.encode(errors="replace"), "text/plain; charset=utf-8", status)


class ViewerServer(ThreadingTCPServer):
    """Serves a catalogue under a secret path. A cookie would leak to every port of the host."""

    # Not HTTPServer, which looks the host's name up and can stall for seconds on a cluster.
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, study: Study, config: Config, results: Results, port: int = 0) -> None:
        self._catalogue = Catalogue(study, config, results)
        self._token = secrets.token_urlsafe(24)
        self._files = {
            path.relative_to(STATIC).as_posix(): path
            for path in STATIC.rglob("*")
            if path.suffix in TYPES
        }
        try:
            super().__init__((HOST, port), _Handler)
        except (OSError, OverflowError) as error:
            raise HemilError(
                f"Cannot listen on port {port} ({error}). Choose another with --port."
            ) from None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_address[1]}/{self._token}/"

    def answer(self, target: str) -> Reply:
        token, slash, route = target.partition("?")[0].removeprefix("/").partition("/")
        if not (slash and secrets.compare_digest(token.encode(), self._token.encode())):
            return _refusal(HTTPStatus.FORBIDDEN, "Use the whole URL that `hemil view` printed.")
        try:
            return self._route(route) or _refusal(HTTPStatus.NOT_FOUND, "There is no such page.")
        except (HemilError, OSError) as error:
            logger.warning(str(error))
            return _refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))

    def _route(self, route: str) -> Reply | None:
        if file := self._files.get(route or "index.html"):
            return Reply(file.read_bytes(), f"{TYPES[file.suffix]}; charset=utf-8")
        catalogue = self._catalogue
        slides, models = range(len(catalogue.slides)), range(len(catalogue.models))
        parts = [int(p) if re.fullmatch("[0-9]{1,9}", p) else p for p in route.split("/")]
        match parts:
            case ["study"]:
                return _json(catalogue.study())
            case ["verdicts", int(model)] if model in models:
                return _json(catalogue.verdicts(model))
            case ["slides", int(slide)] if slide in slides:
                return _json(catalogue.describe(slide))
            case ["slides", int(slide), "mask"] if slide in slides:
                return _image(catalogue.veil(slide), "png", compress_level=1)
            case ["slides", int(slide), "scores", int(model)] if (
                slide in slides and model in models
            ):
                return _json(catalogue.scores(slide, model))
            case ["slides", int(slide), int(halvings), int(column), int(row)] if slide in slides:
                picture = catalogue.pyramid(slide).picture(halvings, column, row)
                return None if picture is None else _image(picture, "jpeg", quality=90)
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60
    server: ViewerServer

    def handle(self) -> None:
        # Browsers drop requests for pictures that have been panned out of sight.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        reply = self.server.answer(self.path)
        self.send_response(reply.status)
        described = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        for name, value in (HEADERS | described).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: every line would hold the token."""


def serve(study: Study, config: Config, results: Results, port: int = 0) -> None:
    """Print the viewer's URL and serve it until interrupted. Port 0 is any free one."""
    server = ViewerServer(study, config, results, port)
    port = server.server_address[1]
    with server, contextlib.suppress(KeyboardInterrupt):
        print(
            f"Open {server.url}\n"
            f"From another computer, first run there: ssh -N -L {port}:{HOST}:{port} "
            f"{socket.gethostname()}\nKeep the URL to yourself. Press Ctrl+C to stop.",
            flush=True,
        )
        server.serve_forever()
