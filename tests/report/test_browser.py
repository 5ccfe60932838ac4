import io
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from browsing import chromium, serving
from made_up_study import MARKUP
from PIL import Image

from hemil.cohort import SlideRow, Study
from hemil.config import parse_config
from hemil.store import Prediction, Results, read_table, write_prediction, write_table, write_text

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A page that must log no error and ask for nothing beyond its own address."""
    page = browser.new_page(viewport={"width": 1100, "height": 640})
    page.set_default_timeout(60_000)
    problems, requests = [], []
    # Not warnings: OpenSeadragon gives one whenever a tile arrives for a slide that was just left.
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", problems.append)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert problems == []
    assert [url for url in requests if not url.startswith((requests[0], "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def url(slide_study):
    with serving(slide_study) as server:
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

    scored = sorted(
        (r for r in rows if r["split"] != "val"), key=lambda r: -float(r[f"p_{MARKUP}"])
    )
    expect(names).to_have_text([row["slide_id"] for row in scored])
    for key in "jjjjkkk":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(scored[1]["slide_id"])

    page.select_option("#sort", "error")
    page.select_option("#show", "wrong")
    wrong = [row for row in rows if row["label"] not in ("", row["predicted"])]
    wrong.sort(key=lambda row: float(row[f"p_{row['label']}"]))
    expect(names).to_have_text([row["slide_id"] for row in wrong])

    page.select_option("#show", "all")
    page.select_option("#sort", "name")
    page.select_option("#cohort", "<i>other</i>")
    expect(names).to_have_text(["s020", "s021", "s022", "s023"])

    page.select_option("#cohort", "")
    page.fill("#least", "0.5")
    expect(names).to_have_count(sum(float(row[f"p_{MARKUP}"]) >= 0.5 for row in rows))
    page.fill("#least", "0")
    page.fill("#search", "<img")
    names.click()
    expect(page.locator("h1")).to_have_text("<img src=x onerror=alert(1)>&amp;")
    expect(page.locator("#verdict")).to_contain_text(f"Label {MARKUP}")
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
    expect(page.locator("#readout")).to_contain_text("by attention: 1.00")
    page.keyboard.press("]")
    expect(page.locator("#opacity")).to_have_value("0.65")

    before = page.inner_text("#verdict")
    page.select_option("#model", label="simsiam + mean")
    expect(page.locator("#verdict")).not_to_have_text(before)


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


@pytest.mark.parametrize("bounds", [(0, 0, 20_011, 9_973), (6_101, 1_203, 13_700, 8_650)])
def test_the_overlay_lands_on_its_tile_at_two_zoom_levels(page, tmp_path, monkeypatch, bounds):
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
    study = Study([SlideRow("a", "a", "c", path=tmp_path, split="test")], ["no", "yes"], "yes", 4)

    sides = []
    with serving((study, parse_config({}), results)) as server:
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
