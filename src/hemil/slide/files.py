"""Which files make up a slide."""

import configparser
from functools import lru_cache
from pathlib import Path

SLIDE_SUFFIXES = (
    *(".avs", ".bif", ".btf", ".czi", ".dcm", ".mrxs", ".ndpi", ".qptiff", ".scn"),
    *(".svs", ".svslide", ".tf2", ".tf8", ".tif", ".tiff", ".vms", ".vmu"),
)


def slide_files(path: Path) -> list[Path]:
    """Return `path`, then the other files that hold the slide's pixels or their positions."""
    path = Path(path)
    match path.suffix.lower():
        case ".mrxs":
            others = list(path.with_suffix("").glob("*"))
        case ".dcm":
            others = _dicom_series(path)
        case ".vms" | ".vmu":
            others = _named_in_index(path)
        case _:
            others = []
    return [path, *sorted({other for other in others if other != path and other.is_file()})]


def _dicom_series(path: Path) -> list[Path]:
    """Return the DICOM files beside `path` that belong to its series."""
    siblings = [file for file in path.parent.iterdir() if file.suffix.lower() == ".dcm"]
    if len(siblings) < 2:
        return []
    series = _series_uid(path)
    return [file for file in siblings if series and file.is_file() and _series_uid(file) == series]


def _series_uid(path: Path) -> str | None:
    return _read_series_uid(path.resolve(), path.stat().st_ctime_ns)


# Each slide in a folder asks about every file in it.
@lru_cache(maxsize=1 << 16)
def _read_series_uid(path: Path, _changed_ns: int) -> str | None:
    from pydicom import dcmread

    with path.open("rb") as file:
        try:
            header = dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
            return header.get("SeriesInstanceUID")
        except Exception as error:
            # pydicom has no one type for a damaged file, and even uses a bare OSError.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            return None


def _named_in_index(path: Path) -> list[Path]:
    """Return the files that a Hamamatsu index names."""
    index = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        index.read_string(path.read_text(encoding="utf-8"))
    except (configparser.Error, UnicodeError):
        return []  # Opening the slide says what is wrong with it.
    names = {value for section in index.values() for value in section.values()}
    return [file for file in path.parent.iterdir() if file.name in names]
