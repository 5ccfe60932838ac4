"""`hemil check` on small slides."""

import re

import numpy as np
import pytest
import tifffile
from sheet_factory import patients, write_sheet

from hemil.cli import main
from hemil.cohort.estimate import describe_estimate
from hemil.config import parse_config


def write_slide(path, mpp):
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if mpp else {}
    tifffile.imwrite(path, np.zeros((32, 32, 3), np.uint8), tile=(32, 32), **scale)


@pytest.fixture
def study(tmp_path):
    rows = patients({"normal": 15, "tumor": 10})
    write_sheet(tmp_path / "config/samples.tsv", rows)
    (tmp_path / "config/config.yaml").write_text("samples: [config/samples.tsv]\n")
    for row in rows:
        write_slide(tmp_path / f"config/{row['slide_id']}.svs", 0.5)
    return tmp_path


def check(study, capsys):
    return main(["check", str(study)]), re.sub(" +", " ", capsys.readouterr().out)


def test_a_sound_study_is_described_and_nothing_is_written(study, capsys):
    before = set(study.rglob("*"))

    status, text = check(study, capsys)

    assert status == 0
    assert "samples train 12 8 20 20\n samples test 3 2 5 5" in text
    assert re.search(r"25 .* at 0.5 mpp", text)
    assert "Rough estimate" in text
    assert set(study.rglob("*")) == before


def test_bad_slides_are_listed_and_too_many_fail_the_check(study, capsys):
    write_slide(study / "config/normal0-0.svs", None)
    status, text = check(study, capsys)
    assert status == 0
    assert re.search(r"`mpp`.*\n normal0-0 \(config/samples.tsv, line 2\)", text)

    write_slide(study / "config/normal1-0.svs", 4.0)
    (study / "config/normal2-0.svs").write_text("not a slide")
    status, text = check(study, capsys)
    assert status == 1
    assert "too coarse" in text
    assert "3 of 25 slides would be excluded" in text


def test_a_scanner_that_gives_the_label_away_is_pointed_out(study, capsys):
    for path in study.glob("config/tumor*.svs"):
        write_slide(path, 0.25)

    assert "confounded with scanner" in check(study, capsys)[1]


def test_a_missing_file_or_column_fails_the_check(study, capsys):
    (study / "config/config.yaml").write_text("{samples: config/samples.tsv, encoders: imported}")
    status, text = check(study, capsys)
    assert status == 1
    assert "line 2: encoder 'imported' needs a file in the column `features`" in text

    (study / "config/tumor0-0.svs").unlink()
    status, text = check(study, capsys)
    assert status == 1
    assert "line 17: path 'tumor0-0.svs' does not exist" in text


def test_the_estimate_of_a_case_worked_by_hand():
    # 100 scans of 200 by 200 tiles of 128 µm; 30% tissue gives 1.2 million tiles, at 25 a second.
    slides = [((200 * 128) ** 2, False)] * 100

    text = "\n".join(describe_estimate(slides, parse_config({"encoders": ["imagenet"]})))

    assert "tiles  1,200,000" in text
    assert "embedding 13 h" in text
    assert "disk   7.8 GB" in text


@pytest.mark.parametrize(("size_px", "hours"), [(512, 13), (256, 13), (96, 6.8)])
def test_the_estimate_follows_the_side_at_which_the_default_encoder_sees_a_tile(size_px, hours):
    config = parse_config({"tiles": {"size_px": size_px}})

    text = "\n".join(describe_estimate([((100 * size_px) ** 2, False)] * 100, config))

    assert f"embedding {hours} h" in text
