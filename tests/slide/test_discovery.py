"""Which files in a folder are slides."""

import pytest
from sheet_factory import rows_of

from hemil.commands.init import init_study
from hemil.slide.discovery import without_previews


@pytest.mark.parametrize(
    ("slides", "others"),
    [
        (["a.svs", "b.png", "a1.jpg"], ["a.png", "a_x20.jpg", "a/0_0.png", "thumbs/c.jpg"]),
        (["case 1.ome.tif", "case 10.png"], ["Case 1.png", "out/figures/roc.png"]),
        (["a.png", "b.jpg"], ["a_mask.png", "masks/b.png", "out/overviews/a.jpg", "thumb-b.png"]),
        (["macro/a.png", "micro/b.png", "label_1/c.png", "d_label_0.png"], []),
    ],
)
def test_pictures_of_other_slides_are_no_slides(tmp_path, slides, others):
    files = [tmp_path / name for name in others + slides]
    assert without_previews(tmp_path, files) == [tmp_path / name for name in slides]


def test_the_jpeg_files_of_a_hamamatsu_index_are_no_slides(tmp_path):
    index, part = tmp_path / "a.vms", tmp_path / "0001.jpg"
    index.write_text("[Virtual Microscope Specimen]\nImageFile=0001.jpg\n")
    part.touch()
    assert without_previews(tmp_path, [part, index]) == [index]


@pytest.mark.parametrize(
    ("slides", "others"),
    [
        (["a.svs", "b.png", "c.vsi"], ["a.jpg", "_c_/stack1/frame_t.ets"]),
        (["a.png", "b.jpg", "c.bmp"], ["a_mask.png"]),
        (["a.h5", "b.h5", "c.h5"], ["stitches/d.jpg", "a.jpg"]),
    ],
)
def test_init_lists_pictures_and_unsupported_scans(tmp_path, slides, others):
    for name in slides + others:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    (table := tmp_path / "labels.csv").write_text("slide,label\na,x\nb,y\nc,y\n")
    init_study(tmp_path / "in", [table], tmp_path / "study")
    rows = rows_of([tmp_path / "study/config/samples.tsv"])
    assert [(row.path or row.features).name for row in rows] == slides
