"""Which files in a folder are slides."""

import pytest

from hemil.slide.files import without_previews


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
