"""The report as a reader meets it: on a wide screen, on a phone and on paper."""

import re

import pytest
from browsing import chromium
from made_up_study import make_study, rows_of

from hemil.report import write_report
from hemil.store import read_table

pytestmark = pytest.mark.slow

LONG = "pathology_archive_diagnostic_B34C267BCAAA4AB6x{:04d}x276C26F997A1"
EXCLUDED = [LONG.format(number) for number in (1, 3, 5)]
PHONE, TABLET, PAPER = 360, 768, 688
"""Widths in CSS pixels; paper is A4 less its margins."""
CUT_OFF = """all => all
    .filter(each => each.checkVisibility())
    .filter(each => each.getBoundingClientRect().right > innerWidth + 1
        || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
    .map(each => each.outerHTML.slice(0, 80))"""
WHOLE = "main :is(table, th, td, p, li, pre, figcaption, figcaption *, .scroll, img)"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Long ids, no patient ids, exclusions from one class, and more mistakes than are listed."""
    rows = [
        row | {"slide_id": LONG.format(n), "patient_id": "", "site": "abc"[n % 3] * 40}
        for n, row in enumerate(rows_of(30, n_test=6))
    ]
    made = make_study(
        tmp_path_factory.mktemp("awkward"),
        rows,
        slides=True,
        skill=lambda *_: 0.5,
        excluded=EXCLUDED,
        flagged=[LONG.format(29)],
        evaluation={"bootstrap": 100, "folds": 2},
    )
    for path_of in (made.results.mask, made.results.overview):
        path_of(EXCLUDED[0]).unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hemil.report.page.N_MISTAKES_LISTED", 3)
        write_report(*made)
    return made


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, awkward):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.goto((awkward.results.root / "report.html").as_uri())
    yield page
    page.close()


@pytest.fixture
def every_report(awkward, targets_study):
    reports = [awkward.results.root / "report.html"]
    reports += targets_study.results.root.rglob("report.html")
    assert len(reports) == 6
    return [report.as_uri() for report in reports]


def test_nothing_runs_off_a_phone_or_a_tablet(page, every_report):
    for report in every_report:
        page.goto(report)
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        for width in (PHONE, TABLET):
            page.set_viewport_size({"width": width, "height": 700})

            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.eval_on_selector_all(WHOLE, CUT_OFF) == []


def test_paper_has_every_column_and_every_closed_section(page, every_report):
    hidden = "all => all.filter(each => !each.checkVisibility()).length"
    assert page.eval_on_selector_all("details td", hidden) > 0
    page.set_viewport_size({"width": PAPER, "height": 900})
    page.emulate_media(media="print")
    for report in every_report:
        page.goto(report)

        assert page.eval_on_selector_all("main :is(td, th, pre, img)", hidden) == 0
        assert page.eval_on_selector_all(WHOLE, CUT_OFF) == []
        scrolls = "all => all.some(each => each.scrollHeight > each.clientHeight + 1)"
        assert not page.eval_on_selector_all(".scroll", scrolls)


def test_long_ids_are_shown_whole(page):
    names = page.locator("#masks .name, #evidence .name").all_text_contents()

    assert len(set(names)) == 30
    assert all(re.fullmatch(LONG.replace("{:04d}", r"\d{4}"), name) for name in names)
    assert page.eval_on_selector_all(".name", CUT_OFF) == []


def test_missing_patients_and_lopsided_exclusions_are_red_and_flags_are_not(page):
    def is_red(words):
        warning = page.locator("#warnings li", has_text=words)
        colour = warning.evaluate("each => getComputedStyle(each).borderLeftColor")
        red, green, _ = map(int, re.findall(r"\d+", colour))
        return red > 3 * green

    assert is_red("Patients are not given")
    assert is_red("3 slides excluded, above all from tumor")
    assert not is_red("1 prediction flagged")
    assert "Patients are not given" in page.inner_text(".headline")


def test_the_methods_count_as_the_table_does(page):
    lines = page.locator("#cohorts table").first.locator("tbody tr").all_inner_texts()
    rows = (line.split("\t") for line in lines)
    sizes = {row[1]: f"{row[3]} slides of {row[2]} patients" for row in rows}

    assert sizes == {"Training": "21 slides of 21 patients", "Test": "6 slides of 6 patients"}
    methods = page.inner_text("#methods p")
    assert f"test split had {sizes['Test']}, and training used {sizes['Training']}" in methods


def test_mistakes_show_their_threshold_and_point_to_the_rest(page, awkward):
    rows = read_table(awkward.results.root / "predictions.tsv")
    wrong = {row["slide_id"]: row for row in rows if row["label"] != row["predicted"]}

    page.click(f"text=The 3 worst of {len(wrong)}")

    listed = page.locator("#mistakes tbody tr").all_inner_texts()
    assert len(listed) == 3
    for line in listed:
        row = wrong[line.split("\t")[0]]
        assert f"{float(row['p_tumor']):.3f} (threshold {float(row['threshold']):.3f})" in line
    assert f"The other {len(wrong) - 3} are in predictions.tsv" in page.inner_text("#mistakes")


def test_excluded_slides_lead_the_masks_even_without_one(page):
    first = page.locator("#masks figure").all_inner_texts()[:3]

    assert all("Excluded" in text for text in first)
    assert ["No mask" in text for text in first if EXCLUDED[0] in text] == [True]


def test_the_studys_report_leads_to_each_targets_and_back(page, targets_study):
    page.goto((targets_study.results.root / "report.html").as_uri())

    page.click("#targets a:text-is('hrd')")
    assert page.inner_text("h1") == "Predicting hrd"
    page.click("text=All targets")
    assert page.inner_text("h1") == "4 targets compared"
