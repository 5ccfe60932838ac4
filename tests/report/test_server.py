import argparse
import io
import json
import re
import signal
import subprocess
import sys
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from browsing import reader_of, serving
from made_up_study import make_study, rows_of
from PIL import Image

from hemil.commands import view
from hemil.errors import HemilError
from hemil.report.viewer import ViewerServer
from hemil.slide import open_slide
from hemil.store import Results, read_table, write_table, write_text


@pytest.fixture(scope="module")
def server(slide_study):
    with serving(reader_of(slide_study)) as running:
        yield running


def get(url, route):
    """Ask for a route under the token, or for a path from the root, exactly as written."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port)
    connection.request("GET", route if route.startswith("/") else parts.path + route)
    reply = connection.getresponse()
    body = reply.read()
    connection.close()
    return reply.status, body


def test_it_listens_on_loopback_and_needs_its_own_token(server, slide_study):
    with ViewerServer(reader_of(slide_study)) as other:
        other_token = urlsplit(other.url).path

    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert get(server.url, "study")[0] == 200
    for path in ("/", "/study", "//study", "/slides/0/0/0/0", f"{other_token}study"):
        assert get(server.url, path)[0] == 403


@pytest.mark.parametrize(
    "route",
    [
        "../server.py",
        "%2e%2e/server.py",
        "slides/24",
        "slides/-1",
        "slides/0/label",
        "slides/0/macro",
        "slides/0/99999999/0/0",
        "slides/0/0/2/0",
        "slides/0/scores/0/2",
        "targets/0/2",
        "targets/1",
    ],
)
def test_nothing_else_is_served(server, route):
    assert get(server.url, route)[0] == 404


@pytest.mark.parametrize(("route", "box"), [("0/1/1", (512, 512, 448, 192)), ("1/0/0", None)])
def test_pictures_are_the_slides_pixels(server, slide_study, route, box):
    with open_slide(slide_study.study.slides[0].path) as slide:
        expected = slide.read_region(*box) if box else slide.read_region(0, 0, 480, 352, 2)

    picture = np.array(Image.open(io.BytesIO(get(server.url, f"slides/0/{route}")[1])))

    assert picture.shape == expected.shape
    assert abs(picture - expected.astype(int)).mean() < 5


def test_slides_can_be_viewed_before_any_run(slide_study, tmp_path):
    with serving(reader_of(slide_study._replace(results=Results(tmp_path)))) as server:
        assert json.loads(get(server.url, "targets/0")[1])["models"] == []
        assert get(server.url, "slides/0/1/0/0")[0] == 200


def test_an_unreadable_slide_says_why(slide_study):
    study = slide_study.study
    broken = replace(study.slides[0], path=slide_study.config.samples[0])

    with serving(reader_of(slide_study._replace(study=replace(study, slides=[broken])))) as server:
        status, body = get(server.url, "slides/0")

    assert (status, b"format is unknown" in body) == (422, True)


def test_features_alone_a_busy_port_and_a_missing_folder_are_refused(server, slide_study, tmp_path):
    with pytest.raises(HemilError, match="only features"):
        ViewerServer(reader_of(make_study(tmp_path, rows_of(20))))
    with pytest.raises(HemilError, match="Choose another with --port"):
        ViewerServer(reader_of(slide_study), server.server_address[1])
    with pytest.raises(HemilError, match="no folder"):
        view.run(argparse.Namespace(folder=tmp_path / "absent", port=0))


def test_a_folder_that_is_no_study_is_called_that(tmp_path):
    write_text(tmp_path / "config/config.yaml", "{}")
    (tmp_path / "results").mkdir()
    with pytest.raises(HemilError, match=f"neither a study.*`hemil view {tmp_path}`"):
        view.run(argparse.Namespace(folder=tmp_path / "results", port=0))
    with pytest.raises(HemilError, match="names no `samples`"):
        view.run(argparse.Namespace(folder=tmp_path, port=0))


@pytest.mark.slow
def test_the_command_prints_a_working_url_and_stops_on_ctrl_c(slide_study):
    folder = slide_study.results.root.parent
    (folder / "config").mkdir()
    # The made-up slides are all copies of one, which a sheet with splits may not hold.
    rows = read_table(folder / "samples.tsv")
    write_table(folder / "unsplit.tsv", ("slide_id", "path", "label"), rows)
    (folder / "config/config.yaml").write_text(
        "samples: unsplit.tsv\nevaluation: {positive: normal}"
    )
    code = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from hemil.cli import main; sys.exit(main())"
    )

    command = [sys.executable, "-c", code, "view", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            study = json.loads(get(url, "targets/0")[1])
        finally:
            process.send_signal(signal.SIGINT)

    assert (study["models"][0]["name"], process.returncode) == ("simsiam + gat", 0)
