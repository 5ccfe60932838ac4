"""Which files in a folder are slides, and which other files belong to each."""

import configparser
import re
from functools import lru_cache
from pathlib import Path

SCAN_SUFFIXES = (
    *(".avs", ".bif", ".btf", ".czi", ".dcm", ".mrxs", ".ndpi", ".qptiff", ".scn"),
    *(".svs", ".svslide", ".tf2", ".tf8", ".tif", ".tiff", ".vms", ".vmu"),
)
PICTURE_SUFFIXES = (".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".webp")
UNSUPPORTED_SCANS = {
    ".vsi": "Olympus VSI",
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".kfb": "KFBio",
    ".mds": "Motic",
    ".mdsx": "Motic",
    ".sdpc": "Sqray SDPC",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".tmap": "UNIC TMAP",
    ".zvi": "Zeiss ZVI",
}
"""They are found in folders too, so that each is excluded by name and not passed over."""
IMAGE_SUFFIXES = (*SCAN_SUFFIXES, *UNSUPPORTED_SCANS, *PICTURE_SUFFIXES)

_SERIES_UID_TAG = 0x0020000E
_PREVIEW_TERM = (
    "(?:thumb|thumbnail|mask|label|macro|overview|preview|heatmap|overlay|stitch|annotation|figure)"
    "(?:e?s)?"
)


def without_previews(root: Path, files: list[Path]) -> list[Path]:
    """Drop the pictures that show or belong to another slide under `root`."""
    scans = [file for file in files if file.suffix.lower() not in PICTURE_SUFFIXES]
    if len(scans) == len(files):
        return files
    parts = {part for scan in scans for part in slide_files(scan)}
    scan_names = {_terms(scan.stem) for scan in scans}
    scan_names |= {name[:-1] for name in scan_names if name[-1:] == ("ome",)}
    places = {file: [*file.relative_to(root).parts[:-1], file.stem] for file in files}

    def is_marked(file: Path) -> bool:
        terms = (term for place in places[file] for term in _terms(place))
        return any(re.fullmatch(_PREVIEW_TERM, term) for term in terms)

    def is_of_scan(file: Path) -> bool:
        names = map(_terms, places[file])
        return any(name[: n + 1] in scan_names for name in names for n in range(len(name)))

    plain_names = {_terms(file.stem) for file in files if not is_marked(file)}

    def is_preview(file: Path) -> bool:
        if scans:
            return is_marked(file) or is_of_scan(file)
        # Among pictures alone a word proves little: `macro` and `label_1` may be classes.
        name = tuple(term for term in _terms(file.stem) if not re.fullmatch(_PREVIEW_TERM, term))
        return is_marked(file) and name in plain_names

    kept = set(scans)
    return [file for file in files if file in kept or not (file in parts or is_preview(file))]


def _terms(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.lower()))


def slide_files(path: Path) -> list[Path]:
    """Return `path`, then the other files that hold the slide's pixels or their positions."""
    path = Path(path)
    match path.suffix.lower():
        case ".mrxs":
            others = list(path.with_suffix("").glob("*"))
        case ".vms" | ".vmu":
            others = _named_in_index(path)
        case _:
            others = _dicom_series(path) if _may_be_dicom(path) else []
    return [path, *sorted({other for other in others if other != path and other.is_file()})]


def _may_be_dicom(path: Path) -> bool:
    # Archives name DICOM files by a number or a UID, with no extension.
    return (
        bool(re.fullmatch(r"(\.(dcm|dic|dicom|ima|\d+))?", path.suffix.lower())) and path.is_file()
    )


def _dicom_series(path: Path) -> list[Path]:
    """Return the DICOM files beside `path` that belong to its series."""
    siblings = [file for file in path.parent.iterdir() if _may_be_dicom(file)]
    if len(siblings) < 2:
        return []
    series = _series_uid(path)
    return [file for file in siblings if series and _series_uid(file) == series]


def _series_uid(path: Path) -> str | None:
    return _read_series_uid(path.resolve(), path.stat().st_ctime_ns)


# Each slide in a folder asks about every file in it.
@lru_cache(maxsize=1 << 16)
def _read_series_uid(path: Path, _changed_ns: int) -> str | None:
    from pydicom.filereader import read_partial

    with path.open("rb") as file:
        try:
            header = read_partial(file, lambda tag, *_: tag > _SERIES_UID_TAG)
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
