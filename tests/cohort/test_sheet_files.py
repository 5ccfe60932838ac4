"""Sheets as people and their programs save them."""

import datetime
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sheet_factory import rows_of, touch, write_sheet

from hemil.errors import HemilError

PLAIN = "path,patient_id,label,mpp\na.svs,007,Tumör,0.25\nb.svs,NA,None,\n"
EXPECTED = [("a", "007", "Tumör", 0.25), ("b", "NA", "None", None)]


def read(folder, content, name="sheet.csv"):
    touch(folder, "a.svs", "b.svs", "c.svs")
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return cells(folder / name)


def cells(path):
    return [(row.slide_id, row.patient_id, row.outcome, row.mpp) for row in rows_of([path])]


def workbook(folder, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(touch(folder, "a.svs", "b.svs") / "sheet.xlsx")
    return folder / "sheet.xlsx"


SAVED_AS = {
    "plain": PLAIN,
    "tabs in a .csv": PLAIN.replace(",", "\t"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace("0.25", "0,25"),
    "quoted decimal comma": PLAIN.replace("0.25", '"0,25"'),
    "unit": PLAIN.replace("0.25", "0.25 µm"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "Excel's CSV on Windows": PLAIN.replace("0.25", "0.25 µm").encode("cp1252"),
    "Windows lines": PLAIN.replace("\n", "\r\n"),
    "old Mac lines": PLAIN.replace("\n", "\r"),
    "spaces": PLAIN.replace(",", " ,\u00a0").replace("007", "007\u200b"),
    "decomposed accent": PLAIN.replace("ö", "o\u0308"),
    "titles": "sep=,\nOur slides, 2024\n\n" + PLAIN,
    "comments and blank rows": PLAIN.replace("b.svs", "# from Leeds, later\n,,,\nb.svs"),
    "comments with commas": "# a, path, b\n" * 9 + PLAIN.replace(",", "\t"),
    "columns listed in a comment": "# Needed: id, path, label\n" + PLAIN,
    "header after a hash": "#" + PLAIN,
    "two files joined": PLAIN.replace("b.svs", "path,patient_id,label,mpp\nb.svs"),
    "header in words": PLAIN.replace("path,patient_id,label", "Path,Patient ID,LABEL"),
    "CLAM's case_id": PLAIN.replace("patient_id", "case_id"),
    "pandas' index": ",path,patient_id,label,mpp\n0,a.svs,007,Tumör,0.25\n1,b.svs,NA,None,nan\n",
    "code fence": f"```csv\n{PLAIN}```\n",
    "units and totals": PLAIN.replace("mpp\n", "mpp\n,-,,µm/px\n") + "Total:,2,,0.25\n",
    "a column for each gene": PLAIN.replace("\n", ",ENSG00000141510.18" * 8000 + "\n"),
    "short row": PLAIN.replace("None,", "None"),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "Windows path": PLAIN.replace("a.svs", ".\\a.svs"),
    "notes of two lines": "notes," + PLAIN.replace("\n", '\n"one,\ntwo",', 2),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


REFUSED = {
    "Cyrillic code page": (PLAIN.replace("Tumör", "рак").encode("cp1251"), "2: label .* not UTF-8"),
    "Mac Roman": (PLAIN.encode("mac-roman"), "line 2: label .* not UTF-8"),
    "two encodings": (PLAIN.encode().replace(b"NA", b"M\xfcller"), "line 2: label .* not UTF-8"),
    "bare decimal comma": (PLAIN.replace("0.25", "1,25"), "line 2: 5 cells"),
    "comma that shifts a row": (PLAIN.replace("NA,", "Doe, J,").replace("None", "1"), "line 3: 5"),
    "open quote": (PLAIN.replace("007", '"007'), "line 2.*quote"),
    "two stray quotes": (PLAIN.replace("007", '"7').replace("NA", '8"'), "line 2.*quote"),
    "row commented out": (PLAIN.replace("b.svs", "#b.svs"), "line 3.*starts with '#'"),
    "column twice": (PLAIN.replace("mpp", "Label"), "columns 3 and 4 are each 'label'"),
    "misspelt patient": (PLAIN.replace("patient_id", "pateint_id"), "'pateint_id'.*`patient_id`"),
    "misspelt split": (PLAIN.replace("mpp", "spilt"), "'spilt'.*`split`"),
    "failed lookup": (PLAIN.replace("None", "#N/A"), "line 3: label '#N/A'"),
    "rounded id": (PLAIN.replace("007", "1.23457E+11"), "line 2: patient_id .* rounded"),
    "magnification for mpp": (PLAIN.replace("0.25", "40"), "line 2: mpp '40'"),
    "row with no file": (PLAIN + ",2,,\n", "line 4: there is no `path`"),
    "no path column": (PLAIN.replace("path", "file"), "no `path`.*'file'"),
    "too many columns": ("path" + ",x" * 100_000, "more columns than the limit"),
    "header alone": ("path,label\n", "no rows"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_sheet_that_could_be_misread_is_refused_at_its_place(tmp_path, content, message):
    with pytest.raises(HemilError, match=message):
        read(tmp_path, content)


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    def pad(sheet):
        sheet["B2"].number_format = "000"

    header = ["path", "patient_id", "label", "mpp", "scanned"]
    rows = [header, ["a.svs", 7, 1.0, 0.25, datetime.date(2024, 1, 2)], ["b.svs", 7, True]]

    assert cells(workbook(tmp_path, rows, pad)) == [
        ("a", "007", "1", 0.25),
        ("b", "7", "TRUE", None),
    ]


def test_a_patient_merged_over_two_rows_has_both_slides(tmp_path):
    rows = [["path", "patient_id"], ["a.svs", "P1"], ["b.svs"]]

    path = workbook(tmp_path, rows, lambda sheet: sheet.merge_cells("B2:B3"))

    assert [row.patient_id for row in rows_of([path])] == ["P1", "P1"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (datetime.date(2024, 1, 2), "into a date"),
        (1234567890123456789, "more digits"),
        ("=LEFT(A2,1)", "never calculated"),
    ],
)
def test_a_cell_that_the_spreadsheet_spoilt_is_refused(tmp_path, value, message):
    with pytest.raises(HemilError, match=f"row 2: patient_id .*{message}"):
        rows_of([workbook(tmp_path, [["path", "patient_id"], ["a.svs", value]])])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'ref="C1:D1"', b'ref="C1:XFD1048576"', "Unmerge or unlink C1:XFD1048576"),
        (b'ref="A2"', b'ref="A2:ZZ999999"', "Unmerge or unlink A2:ZZ999999"),
        (b"</sheetData>", b"<row><c><v>1</v></c></row>" * 500_000 + b"</sheetData>", "100,000"),
        (b"</sheetData>", b"<row>" + b"<c />" * 3_000_000 + b"</row></sheetData>", "more cells"),
    ],
    ids=["merged", "linked", "rows", "cells"],
)
def test_a_vast_workbook_is_refused_unloaded(tmp_path, monkeypatch, old, new, message):
    def change(sheet):
        sheet.merge_cells("C1:D1")
        sheet["A2"].hyperlink = "a.svs"

    with (
        zipfile.ZipFile(workbook(tmp_path, [["path"], ["a.svs"]], change)) as small,
        zipfile.ZipFile(tmp_path / "vast.xlsx", "w") as vast,
    ):
        for name in small.namelist():
            vast.writestr(name, small.read(name).replace(old, new))
    monkeypatch.setattr(openpyxl, "load_workbook", None)

    with pytest.raises(HemilError, match=f"too large.*{message}"):
        rows_of([tmp_path / "vast.xlsx"])


def test_rows_that_are_only_formatted_are_not_loaded(tmp_path, monkeypatch):
    def change(sheet):
        for number in range(2, 50):
            sheet.row_dimensions[number].height = 30

    path = workbook(tmp_path, [["path"], ["a.svs"], [], ["b.svs"]], change)
    books, load = [], openpyxl.load_workbook
    monkeypatch.setattr(
        openpyxl, "load_workbook", lambda *a, **k: books.append(load(*a, **k)) or books[-1]
    )

    assert [row.place[-5:] for row in rows_of([path])] == ["row 2", "row 4"]
    assert set(books[0].active.row_dimensions) == {2, 4}


@pytest.mark.parametrize("row", ["a.svs\n", "a-slide-with-a-long-name.svs\n"])
def test_millions_of_rows_are_refused_before_the_last_is_read(tmp_path, row):
    with pytest.raises(HemilError, match=r"too large.*100,000"):
        read(tmp_path, "path\n" + row * 3_000_000 + '"' + "x" * 200_000)


def test_two_worksheets_of_slides_are_refused_unless_one_is_hidden(tmp_path):
    def add(sheet, state="visible"):
        other = sheet.parent.create_sheet("old")
        other.append(["path"])
        other.append(["b.svs"])
        other.sheet_state = state

    with pytest.raises(HemilError, match="'Sheet', 'old'"):
        rows_of([workbook(tmp_path, [["path"], ["a.svs"]], add)])
    path = workbook(tmp_path, [["path"], ["a.svs"]], lambda sheet: add(sheet, "hidden"))
    assert cells(path) == [("a", "a", None, None)]


@given(
    st.lists(st.text("ab01 ,;|\"'é漢+-", min_size=1, max_size=8), min_size=1, max_size=5),
    st.sampled_from(["\t", ",", ";", "xlsx"]),
)
def test_any_text_in_a_cell_survives(texts, form):
    rows = [
        {
            "path": f"{i}.svs",
            "label": f"{i}:{'_'.join(text.replace('|', '').split())}",
            "notes": text,
        }
        for i, text in enumerate(texts)
    ]
    with tempfile.TemporaryDirectory() as name:
        path = write_sheet(Path(name) / "sheet.txt", rows, form if len(form) == 1 else ",")
        if form == "xlsx":
            path = workbook(Path(name), [list(rows[0]), *(list(row.values()) for row in rows)])

        assert [row.outcome for row in rows_of([path])] == [row["label"] for row in rows]


@given(st.integers(0, len(PLAIN)), st.binary(max_size=4), st.sampled_from(["a.csv", "a.xlsx"]))
def test_damage_gives_a_message_or_keeps_every_row_apart(position, junk, name):
    content = PLAIN.encode()[:position] + junk + PLAIN.encode()[position:]
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = read(Path(folder), content, name)
        except HemilError:
            return
    assert [row[0] for row in found] == ["a", "b"]
