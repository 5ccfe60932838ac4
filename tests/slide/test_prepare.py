import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import slide_samples as samples
from PIL import Image

from hemil.config import StainSettings
from hemil.errors import HemilError
from hemil.slide import prepare_stains, read_grid, read_record, read_stains, slide_files
from hemil.store import read_json, read_table

DICOM = "dicom/multi_frame_jpeg_camelyon_challenge_image.dcm"


@pytest.fixture
def svs(tmp_path):
    return samples.write_svs(tmp_path / "a.svs", samples.on_glass(samples.tissue(512, 2048), 256))


def test_the_files_describe_the_slide(svs, prepare, results):
    record = prepare(svs)

    assert read_record(results.record("a")) == record
    assert (record.mpp, record.width, record.height, record.n_tiles) == (0.5, 2560, 1024, 16)
    assert record.tissue_share == pytest.approx(0.4, abs=0.02)
    corners = [[x, y] for y in (256, 512) for x in range(256, 2304, 256)]
    assert read_grid(results, "a").coords.tolist() == corners
    assert read_table(results.tiles("a"))[1] == {"x": "512", "y": "256", "size": "256"}
    assert Image.open(results.overview("a")).size == (2048, 819)
    red, green, _ = np.asarray(Image.open(results.overview("a")))[300:500, 300:900].mean((0, 1))
    assert red > green + 30
    mask = np.asarray(Image.open(results.mask("a")))
    assert mask[32:96, 32:288].all()
    assert not mask[:28].any()
    prepare_stains(svs, "a", results, StainSettings())
    assert np.linalg.norm(read_stains(results.stains("a")), axis=1) == pytest.approx([1, 1])


def test_a_second_run_writes_the_same_bytes(svs, prepare, results):
    def run():
        prepare(svs)
        prepare_stains(svs, "a", results, StainSettings())
        return {file: file.read_bytes() for file in results.root.rglob("*.*")}

    assert run() == run()


def test_a_shortened_tile_table_is_noticed(svs, prepare, results):
    prepare(svs)
    lines = results.tiles("a").read_text().splitlines(keepends=True)
    results.tiles("a").write_text("".join(lines[:-1]))
    with pytest.raises(HemilError, match="16 tiles"):
        read_grid(results, "a")


def test_a_stain_fallback_is_reported(tmp_path, prepare, results):
    flat = np.full((512, 512, 3), (230, 130, 200), np.uint8)
    record = prepare(samples.write_svs(tmp_path / "a.svs", flat))
    assert record.n_tiles == 4
    prepare_stains(tmp_path / "a.svs", "a", results, StainSettings())
    assert read_json(results.stains("a"))["fallback"]


def test_names_with_dots_and_brackets_stay_apart(tmp_path, svs, prepare, results):
    names = ["a.1", "a.2", "b (2)"]
    for name in names:
        prepare(shutil.copy(svs, tmp_path / f"{name}.svs"))
    assert [len(read_grid(results, name).coords) for name in names] == [16] * 3
    assert len(list(results.root.rglob("*.*"))) == 3 * 4


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("TCGA-CR-7395-01A-01-TS1.svs", "Fill in the sheet's `mpp`"),
        ("CMU-1-Small-Region.jpeg.tiff", "0.00499"),
        ("CMU-1-Small-Region.webp.tiff", "0.00499"),
        ("test3-DAPI-2-(387).ndpi", "fluorescence"),
        (DICOM, "28.97"),
    ],
)
def test_real_slides_are_excluded_with_their_reason(shared, prepare, name, words):
    record = prepare(shared / "data/slides" / name)
    assert record.status == "excluded"
    assert words in record.reason


@pytest.mark.parametrize(
    ("name", "mpp", "n_tiles"),
    [("TCGA-CR-7395-01A-01-TS1.svs", 0.25, 30), ("OS-1-detail.ome.tif", None, 1), (DICOM, 0.5, 1)],
)
def test_real_slides_are_tiled(shared, prepare, name, mpp, n_tiles):
    assert prepare(shared / "data/slides" / name, mpp=mpp).n_tiles >= n_tiles


@pytest.mark.parametrize("suffix", [".jpeg.tiff", ".webp.tiff"])
def test_copies_with_a_corrected_scale_are_tiled_alike(cmu, prepare, results, suffix):
    copy = cmu.with_suffix(suffix)
    prepare(cmu), prepare(copy, mpp=0.499)
    ours, theirs = ({*map(tuple, read_grid(results, path.stem).coords)} for path in (cmu, copy))
    assert len(ours & theirs) >= 0.9 * len(ours | theirs)


def test_a_slides_files_include_its_folder_or_what_its_index_names(tmp_path):
    (tmp_path / "a.1").mkdir()
    mirax = [tmp_path / name for name in ("a.1.mrxs", "a.1/Data0.dat", "a.1/Slidedat.ini")]
    hamamatsu = [tmp_path / name for name in ("b.vms", "b(1,0).jpg", "b.jpg")]
    for file in [*mirax, *hamamatsu, tmp_path / "c.jpg"]:
        file.touch()
    hamamatsu[0].write_text(
        "[Virtual Microscope Specimen]\nImageFile=b.jpg\nImageFile(1,0)=b(1,0).jpg"
    )
    assert slide_files(mirax[0]) == mirax
    assert slide_files(hamamatsu[0]) == hamamatsu


def test_a_dicom_slides_files_are_its_series(shared, tmp_path):
    instance = pydicom.dcmread(shared / "data/slides" / DICOM)
    for name, series in {"a": "1.2.3", "b": "1.2.4", "c": "1.2.3"}.items():
        instance.SeriesInstanceUID = series
        instance.save_as(tmp_path / f"{name}.dcm")
    (tmp_path / "d.dcm").write_text("not DICOM")
    assert slide_files(tmp_path / "c.dcm") == [tmp_path / "c.dcm", tmp_path / "a.dcm"]


def test_planning_loads_no_reader_and_reading_loads_no_torch():
    code = (
        "import sys; from hemil.slide import read_record, slide_files\n"
        "assert not {'cv2', 'openslide', 'tifffile'} & set(sys.modules)\n"
        "from hemil.slide import prepare_slide\n"
        "assert not {'torch', 'shapely', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
