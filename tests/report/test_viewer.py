import io
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slide_samples as samples
from browsing import chromium, reader_of, serving
from made_up_study import MARKUP
from PIL import Image
from viewed_targets import LONG_ID, make_targets

from hemil.cohort import SlideRow, Study, load_study
from hemil.commands.view import read_study
from hemil.engine.fingerprints import fingerprint
from hemil.outcomes import Classes
from hemil.store import (
    Prediction,
    Results,
    read_prediction,
    read_table,
    write_json,
    write_prediction,
    write_table,
    write_text,
)

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A page that must log no error and ask for nothing beyond its own address."""
    page = browser.new_page(viewport={"width": 1100, "height": 640})
    page.set_default_timeout(30_000)
    problems, requests = [], []
    # Not warnings: OpenSeadragon gives one whenever a tile arrives for a slide that was just left.
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.problems = problems
    page.on("pageerror", problems.append)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert problems == []
    assert [url for url in requests if not url.startswith((requests[0], "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def url(slide_study):
    with serving(reader_of(slide_study)) as server:
        yield server.url


def test_the_report_opens_offline_and_shows_markup_as_text(page, slide_study):
    page.goto((slide_study.results.root / "report.html").as_uri())

    text = page.inner_text("body")
    assert page.inner_text("h1") == f"Telling {MARKUP} from normal"
    for words in ("For research use", "<i>other</i>", "<u>1</u>", "<img src=x onerror"):
        assert words in text
    shown = page.eval_on_selector_all("img:not([loading])", "all => all.map(i => i.naturalWidth)")
    assert len(shown) > 40
    assert all(shown)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_viewers_list_sorts_filters_and_shows_markup_as_text(page, url, slide_study):
    rows = read_table(slide_study.results.root / "predictions.tsv")
    rows = [row for row in rows if row["aggregator"] == "gat"]
    names = page.locator("#slides button > :first-child")
    page.goto(url)

    scored = sorted(rows, key=lambda row: -float(row[f"p_{MARKUP}"]))
    expect(names).to_have_text([*(row["slide_id"] for row in scored), "s003"])
    for key in "jjjjkkk":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(scored[1]["slide_id"])

    page.select_option("#sort", "error")
    page.select_option("#show", "wrong")
    wrong = [row for row in rows if row["label"] not in ("", row["predicted"])]
    wrong.sort(key=lambda row: float(row[f"p_{row['label']}"]))
    expect(names).to_have_text([row["slide_id"] for row in wrong])

    page.select_option("#show", "")
    page.select_option("#sort", "name")
    page.select_option("#cohort", "<i>other</i>")
    expect(names).to_have_text(["s020", "s021", "s022", "s023"])

    page.select_option("#cohort", "")
    page.fill("#least", "0.5")
    expect(names).to_have_count(sum(float(row[f"p_{MARKUP}"]) >= 0.5 for row in rows))
    page.fill("#least", "")
    page.fill("#search", "<img")
    names.click()
    expect(page.locator("h1")).to_have_text("<img src=x onerror=alert(1)>&amp;")
    expect(page.locator("#prediction")).to_contain_text(f"label {MARKUP}")
    expect(page.locator("aside")).to_contain_text("For research use")


def test_keys_and_menus_change_the_layers(page, url):
    painted = """name => {
        const copy = new OffscreenCanvas(200, 200).getContext("2d");
        copy.drawImage(document.querySelector(name), 0, 0, 200, 200);
        return copy.getImageData(0, 0, 200, 200).data.some(Boolean);
    }"""

    def wait_until(layer, is_painted):
        while page.evaluate(painted, layer) != is_painted:
            assert next(patience, None) is not None, f"{layer} never changed"
            page.wait_for_timeout(50)

    patience = iter(range(1200))
    page.goto(f"{url}#slide=s017")
    page.wait_for_selector(".heat", state="attached")
    wait_until(".heat", True)
    for key, layer, is_painted in [
        ("o", ".lines", False),
        ("m", ".lines", True),
        ("h", ".heat", False),
        ("a", ".heat", True),
    ]:
        wait_until(layer, not is_painted)
        page.keyboard.press(key)
        wait_until(layer, is_painted)
    expect(page.locator("#legend-name")).to_have_text("Attention")
    page.keyboard.press("n")
    expect(page.locator("#readout")).to_contain_text(": 1.00")
    page.keyboard.press("]")
    expect(page.locator("#opacity")).to_have_value("0.65")

    before = page.inner_text("#prediction")
    page.select_option("#model", label="simsiam + mean")
    expect(page.locator("#prediction")).not_to_have_text(before)


X, Y, STEP = 38 * 487, 18 * 487, 487


def green_tile(x, y, width, height, downsample=1):
    """Read from a white slide with one green tile."""
    across, down = (
        abs(start + (np.arange(n) + 0.5) * downsample - corner - STEP / 2) < STEP / 2
        for start, n, corner in ((x, width, X), (y, height, Y))
    )
    return np.where((down[:, None] & across)[..., None], (0, 255, 0), 255).astype(np.uint8)


def settled_box(page, channel):
    """Return the box on screen in which one colour channel dominates, once it stops moving."""
    boxes = [None]
    for _ in range(100):
        shot = page.screenshot(clip=page.locator("#stage").bounding_box())
        pixels = np.array(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)
        rows, columns = np.nonzero(pixels[..., channel] - pixels[..., 2] > 110)
        boxes.append(
            [*map(min, (columns, rows)), *map(max, (columns, rows))] if len(rows) else None
        )
        if boxes[-1] and boxes[-3:] == [boxes[-1]] * 3:
            return np.array(boxes[-1])
        page.wait_for_timeout(100)
    raise AssertionError("the picture never settled")


def test_the_overlay_lands_on_its_tile_at_two_zoom_levels(page, tmp_path, monkeypatch):
    bounds = (6_101, 1_203, 13_700, 8_650)
    slide = SimpleNamespace(width=20_011, height=9_973, bounds=bounds, mpp=0.263)
    slide.read_region = green_tile
    monkeypatch.setattr("hemil.report.viewer.pyramid.open_slide", lambda *_: nullcontext(slide))
    results, key, p = Results(tmp_path), ("simsiam", "gat", "a"), np.array([0.0, 1.0])
    coords = np.array([[X - STEP, Y], [X, Y]])
    evidence = np.array([[1, 0], [0, 1.0]])
    scores = Prediction(["no", "yes"], "yes", p, p[None], p[::-1], evidence, coords, STEP, [])
    write_prediction(results.scores(*key), scores)
    write_text(results.heatmap(*key), "")
    row = dict(zip(("encoder", "aggregator", "slide_id"), key, strict=True))
    row |= {"split": "test", "predicted": "yes", "p_no": 0, "p_yes": 1}
    write_table(tmp_path / "predictions.tsv", [*row, "patient_id", "cohort", "label"], [row])
    study = Study(
        [SlideRow("a", "a", "c", path=tmp_path, split="test")],
        Classes(name="label", classes=["no", "yes"], positive="yes"),
        4,
    )

    sides = []
    with serving(reader_of((study, None, results))) as server:
        page.goto(server.url)
        page.add_style_tag(content=".navigator, #over { display: none !important }")
        expect(page.locator("#next")).to_be_enabled()
        page.fill("#opacity", "1")
        # Attention leads to the neighbour, since the tile that is visited is left clear.
        for keys in ("e", "ane"):
            for key in keys:
                page.keyboard.press(key)
            heat = settled_box(page, channel=0)
            page.keyboard.press("h")
            assert abs(heat - settled_box(page, channel=1)).max() <= 1
            sides.append(heat[2] - heat[0])
        page.wait_for_load_state("networkidle")
    assert sides[1] > 4 * sides[0]


def names(page):
    return page.locator("#slides button > :first-child")


def row(page, slide_id):
    return page.locator("#slides button", has_text=slide_id)


def test_back_a_pasted_link_and_a_reload_show_what_the_link_names(page, url):
    page.goto(f"{url}#slide=s017")
    row(page, "s018").click()
    expect(page.locator("h1")).to_have_text("s018")
    page.go_back()
    expect(page.locator("h1")).to_have_text("s017")
    expect(row(page, "s017")).to_have_attribute("aria-current", "true")

    page.select_option("#model", label="simsiam + mean")
    page.reload()
    expect(page.locator("#model")).to_have_value("simsiam/mean")
    expect(page.locator("h1")).to_have_text("s017")

    page.goto(f"{url}#slide=s019&model=simsiam/gat")
    expect(page.locator("h1")).to_have_text("s019")
    expect(page.locator("#model")).to_have_value("simsiam/gat")
    page.goto(f"{url}#slide=s999&model=gone")
    expect(page.locator("#warnings")).to_have_text(
        'There is no slide "s999" to show. There is no model "gone" to show.'
    )
    expect(page.locator("h1")).to_be_empty()


def test_search_finds_training_slides_and_an_empty_list_says_why(page, url, slide_study):
    page.goto(url)
    page.fill("#search", "s002")
    expect(names(page)).to_have_text(["s002"])
    page.select_option("#show", "held")
    expect(page.locator("#hint")).to_contain_text("The filters hide 1 matching slide.")
    page.click("#clear")
    expect(names(page)).to_have_text(["s002"])
    page.fill("#search", "nobody")
    expect(page.locator("#hint span")).to_contain_text('matches "nobody"')
    expect(page.locator("#clear")).to_be_hidden()

    page.fill("#search", "")
    page.select_option("#sort", "name")
    page.select_option("#show", "heatmaps")
    drawn = slide_study.results.heatmap("simsiam", "gat", "a").parent.glob("*.jpg")
    expect(names(page)).to_have_text(sorted(path.stem for path in drawn))
    page.select_option("#show", "changed")
    expect(page.locator("#hint")).to_contain_text("No slide's row has changed")
    page.select_option("#show", "excluded")
    row(page, "s003").click()
    expect(page.locator("#notes")).to_have_text("Excluded: No tissue.")
    expect(page.locator("#layer")).to_have_text("None: the slide is excluded")


def test_the_keyboard_keeps_its_focus(page, url):
    page.goto(f"{url}#slide=s017")
    expect(page.locator("h1")).to_have_text("s017")
    page.select_option("#sort", "name")
    page.keyboard.press("/")
    page.keyboard.type("s00")
    page.keyboard.press("Enter")
    expect(row(page, "s000")).to_be_focused()
    page.keyboard.press("j")
    expect(row(page, "s001")).to_be_focused()
    page.keyboard.press("Tab")
    assert page.evaluate("!document.activeElement.closest('#slides')")

    # These have nothing to do on the excluded slide, which comes after s002.
    for control in ("#next", "#layer", "#opacity", "#outlines"):
        row(page, "s002").click()
        page.focus(control)
        page.keyboard.press("j")
        expect(page.locator("#notes")).to_contain_text("Excluded")
        expect(page.locator(control)).to_be_focused()


@pytest.fixture
def own_study(slide_study, tmp_path, monkeypatch):
    """A copy to change, in the working folder, as `hemil view` reads it."""
    shutil.copytree(slide_study.results.root.parent, tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    config = {"samples": "samples.tsv", "evaluation": {"positive": MARKUP, "test_fraction": 0}}
    write_json(Path("config/config.yaml"), config)
    # The made-up slides all look the same, which a sheet with splits may not.
    monkeypatch.setattr("hemil.stages.inspection.study.open_study", load_study)
    return Results(Path("results"))


def edit(path, change):
    rows = read_table(Path(path))
    change(rows)
    write_table(Path(path), list(rows[0]), rows)


def allow_refusals(page):
    """Leave the page. The browser logs each request that the server refused."""
    page.goto("about:blank")
    page.problems[:] = [
        each for each in page.problems if not re.search("Failed to load|Tile .* failed", str(each))
    ]


def test_a_rerun_with_the_viewer_open_never_mixes_two_runs(page, own_study):
    table, scores = own_study.root / "predictions.tsv", own_study.scores("simsiam", "mean", "s018")
    with serving(read_study) as server:
        page.add_init_script("setInterval = (f) => (window.poll = f)")
        page.goto(f"{server.url}#slide=s017&model=simsiam/mean")
        expect(page.locator("#next")).to_be_enabled()

        table.rename("earlier.tsv")
        first = read_prediction(scores)
        write_prediction(scores, replace(first, evidence=np.full_like(first.evidence, 0.25)))
        row(page, "s018").click()
        expect(page.locator("#layer")).to_have_text("None until a run finishes")
        expect(page.locator("#prediction")).not_to_contain_text("predicted")

        edit("earlier.tsv", lambda rows: [r.update({f"p_{MARKUP}": "0.123"}) for r in rows])
        Path("earlier.tsv").rename(table)
        page.evaluate("poll()")
        expect(page.locator("#prediction")).to_contain_text("0.123")
        expect(page.locator("#warnings")).to_contain_text("changed on disk")
        expect(page.locator("#model")).to_have_value("simsiam/mean")
        expect(page.locator("#next")).to_be_enabled()
        page.keyboard.press("n")
        expect(page.locator("#readout")).to_contain_text("0.25")
        allow_refusals(page)


def test_results_are_out_of_date_once_the_sheet_is_edited(page, own_study):
    def change(rows):
        rows[17]["label"] = "normal"
        rows[18].update(slide_id="new", patient_id="new")

    files = {slide.slide_id: slide.path for slide in read_study().targets[""].slides}
    prints = fingerprint(files.values(), own_study.fingerprints)
    noted = {slide_id: {"path": prints[path]} for slide_id, path in files.items()}
    write_json(own_study.root / "provenance.json", {"stage_versions": {}, "fingerprints": noted})
    with serving(read_study) as server:
        page.goto(f"{server.url}#slide=s017")
        expect(page.locator("#next")).to_be_enabled()
        expect(page.locator("#warnings")).to_be_hidden()

        files["s019"].write_bytes(files["s019"].read_bytes() + b"another scan")
        edit("samples.tsv", change)
        expect(page.locator("#warnings")).to_contain_text(
            "out of date (added: new; other outcome: s017; other file: s019; "
            "no longer listed: s018)"
        )
        expect(page.locator("#prediction")).to_contain_text(f"label {MARKUP}")
        expect(page.locator("#notes")).to_contain_text("The sheet now has label normal.")
        row(page, "s019").click()
        expect(page.locator("#notes")).to_contain_text("The file has changed")
        expect(page.locator("#prediction")).not_to_contain_text("predicted")

        edit("samples.tsv", lambda rows: rows[0].update(split="sometimes"))
        expect(page.locator("#warnings")).to_contain_text("sometimes")
        expect(names(page)).to_have_count(0)
        allow_refusals(page)


def test_errors_name_their_cause(page, own_study):
    own_study.scores("simsiam", "gat", "s017").write_bytes(b"PK\3\4")
    samples.damage(Path("files/19.tiff"), 0)
    own_study.overview("s019").unlink()
    with serving(read_study) as server:
        Path("files/18.tiff").unlink()
        for slide_id, cause in [
            ("s017", "s017.npz cannot be read"),
            ("s018", "18.tiff is not there"),
            ("s019", "Cannot decode the stored tile"),
        ]:
            page.goto(f"{server.url}#slide={slide_id}")
            expect(page.locator("#notes")).to_contain_text(cause)
        page.goto(f"{server.url}#slide=s020")
        expect(page.locator("#next")).to_be_enabled()
        page.context.set_offline(True)
        page.keyboard.press("n")
        expect(page.locator("#warnings")).to_contain_text("The viewer does not answer")
        expect(page.locator("#notes")).to_be_hidden()
        page.context.set_offline(False)
        expect(page.locator("#warnings")).to_be_hidden()
        allow_refusals(page)


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    """The URL of a study with four targets, and a reader of one slide's row of predictions."""
    source = make_targets(tmp_path_factory.mktemp("targets"))

    def predicted(target, number):
        return read_table(source.results.for_target(target).root / "predictions.tsv")[number]

    with serving(lambda: source) as server:
        yield server.url, predicted


def test_each_kind_of_target_shows_its_own_prediction_and_layers(page, targets):
    url, predicted = targets
    text, layers = page.locator("#prediction"), page.locator("#layer option")
    page.goto(f"{url}#slide={LONG_ID.format(0)}")
    expect(text).to_contain_text(f"threshold {float(predicted('type', 0)['threshold']):.3f}")
    expect(text).to_contain_text("training slide, out of fold")
    expect(layers).to_have_text(["Evidence for b", "Evidence for a", "Attention", "None"])

    page.select_option("#target", "grade")
    expect(text).to_contain_text(f"label G1 · predicted {predicted('grade', 0)['predicted']}")
    unsure = next(n for n in range(48) if "|" in predicted("grade", n)["set"])
    row(page, LONG_ID.format(unsure)).click()
    expect(text).to_contain_text(re.compile(predicted("grade", unsure)["set"].replace("|", ".+")))
    page.go_back()

    page.select_option("#target", "hrd")
    value, low, high = (float(predicted("hrd", 0)[key]) for key in ("predicted", "low", "high"))
    expect(text).to_contain_text(f"measured 20 · predicted {value:.3g} ({low:.3g} to {high:.3g})")

    page.select_option("#target", "os")
    page.reload()
    expect(text).to_contain_text(f"censored at 100 days · {predicted('os', 0)['risk_group']} risk")
    expect(page.locator("#warnings")).to_be_hidden()
    expect(layers).to_contain_text(["both ways", "lower risk", "higher risk"])
    expect(page.locator("#legend")).to_contain_text(re.compile("lower risk.*higher risk"))
    page.keyboard.press("n")
    expect(page.locator("#readout")).to_contain_text("1.00 for higher risk")
    page.select_option("#layer", "Evidence for lower risk")
    page.keyboard.press("n")
    expect(page.locator("#readout")).to_contain_text("Tile 1 of")
    expect(page.locator("#legend-name")).to_have_text("Evidence for lower risk")
    expect(page.locator("#legend-screened")).to_be_hidden()

    row(page, LONG_ID.format(47)).click()
    expect(page.locator("#legend-screened")).to_be_visible()
    page.keyboard.press("n")
    expect(page.locator("#readout")).to_contain_text("screened only")


def test_long_ids_are_whole_on_a_wide_screen_and_a_phone(page, targets):
    is_cut = """() => [...document.querySelectorAll("html, h1, #prediction, #slides span")]
        .some((each) => each.scrollWidth > each.clientWidth)"""
    page.goto(f"{targets[0]}#slide={LONG_ID.format(47)}&target=os")
    expect(page.locator("h1")).to_have_text(LONG_ID.format(47))
    for width in (1100, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert not page.evaluate(is_cut)
        assert page.locator("#stage").bounding_box()["height"] > 250
