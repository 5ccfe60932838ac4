"""The viewer's web server: loopback only, and nothing without the token."""

import contextlib
import io
import json
import logging
import re
import secrets
import socket
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from PIL import Image

from hemil.errors import HemilError
from hemil.report.viewer.snapshot import Snapshot
from hemil.report.viewer.source import Source
from hemil.report.viewer.watch import Watch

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
    """Serves a study under a secret path. A cookie would leak to every port of the host."""

    # Not HTTPServer, which looks the host's name up and can stall for seconds on a cluster.
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, read: Callable[[], Source], port: int = 0) -> None:
        self._watch = Watch(read)
        self._token = secrets.token_urlsafe(24)
        self._static = {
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
        path, _, query = target.partition("?")
        token, slash, route = path.removeprefix("/").partition("/")
        if not (slash and secrets.compare_digest(token.encode(), self._token.encode())):
            return _refusal(
                HTTPStatus.FORBIDDEN,
                "Use the whole URL that `hemil view` printed. It is new at each start.",
            )
        if file := self._static.get(route or "index.html"):
            return Reply(file.read_bytes(), f"{TYPES[file.suffix]}; charset=utf-8")
        try:
            return self._from_study(route, query)
        except Exception as error:  # A dropped connection would pass for a viewer that stopped.
            is_known = isinstance(error, HemilError | OSError)
            text = str(error) if is_known else f"A result file cannot be read ({error!r})."
            logger.warning(text, exc_info=not is_known)
            return _refusal(HTTPStatus.UNPROCESSABLE_ENTITY, text)

    def _from_study(self, route: str, query: str) -> Reply:
        version, snapshot = self._watch.current()
        if route == "version":
            return _json(version)
        if query not in ("", f"version={version}"):
            return _refusal(HTTPStatus.CONFLICT, "The study has changed on disk.")
        if isinstance(snapshot, HemilError):
            return _refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(snapshot))
        return _route(snapshot, route) or _refusal(HTTPStatus.NOT_FOUND, "There is no such page.")


def _route(snapshot: Snapshot, route: str) -> Reply | None:
    slides, targets = range(len(snapshot.slides)), range(len(snapshot.targets))

    def has_model(target: int, model: int) -> bool:
        return target in targets and model < len(snapshot.target(target).models)

    match [int(part) if re.fullmatch("[0-9]{1,9}", part) else part for part in route.split("/")]:
        case ["study"]:
            return _json(snapshot.study())
        case ["targets", int(target)] if target in targets:
            return _json(snapshot.target(target).describe())
        case ["targets", int(target), int(model)] if has_model(target, model):
            return _json(snapshot.target(target).predictions(model))
        case ["slides", int(slide)] if slide in slides:
            return _json(snapshot.describe(slide))
        case ["slides", int(slide), "mask"] if slide in slides:
            return _image(snapshot.veil(slide), "png", compress_level=1)
        case ["slides", int(slide), "scores", int(target), int(model)] if (
            slide in slides and has_model(target, model)
        ):
            return _json(snapshot.target(target).scores(snapshot.slides[slide].slide_id, model))
        case ["slides", int(slide), int(halvings), int(column), int(row)] if slide in slides:
            picture = snapshot.pyramid(slide).picture(halvings, column, row)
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


def serve(read: Callable[[], Source], port: int = 0) -> None:
    """Print the viewer's URL and serve it until interrupted. Port 0 is any free one."""
    server = ViewerServer(read, port)
    port = server.server_address[1]
    with server, contextlib.suppress(KeyboardInterrupt):
        print(
            f"Open {server.url}\n"
            f"From another computer, first run there: ssh -N -L {port}:{HOST}:{port} "
            f"{socket.gethostname()}\nKeep the URL to yourself. Press Ctrl+C to stop.",
            flush=True,
        )
        server.serve_forever()
