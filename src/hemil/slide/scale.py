"""A slide's scale, in microns a pixel: what its file states, and never a guess."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from tifffile import TiffPage

from hemil.config.slides import MAX_MPP, MIN_MPP
from hemil.errors import UnusableSlide

MAX_SKEW = 0.03
_MICRONS_IN = {
    **dict.fromkeys(("µm", "μm", "um", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **{"nm": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "centimeter": 1e4, "m": 1e6},
    **{"in": 25400.0, "inch": 25400.0, "thou": 25.4, "pm": 1e-6, "Å": 1e-4, "dm": 1e5},
}
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*\.?\d+)\s*(?:\||$)")
_FILL_IN = "Fill in the sheet's `mpp` column with the scan's microns a pixel."

Scale = tuple[float, float]


def is_plausible(stated: Scale | None) -> bool:
    """Whether a microscope could have this scale."""
    return stated is not None and MIN_MPP <= stated[0] <= MAX_MPP


def choose_mpp(stated: Scale | None, override: float | None) -> float:
    """Return the user's scale, or else the file's if a microscope could have it."""
    limits = f"outside the limits of {MIN_MPP:g} to {MAX_MPP:g}"
    if override is not None:
        if not MIN_MPP <= override <= MAX_MPP:
            raise UnusableSlide(f"The given `mpp` of {override:g} is {limits}. Correct it.")
        return override
    if stated is None:
        raise UnusableSlide(f"The file does not state its scale. {_FILL_IN}")
    x, y = stated
    if not is_plausible(stated):
        coarse = " If the scale is right, the image is too coarse: use the full-resolution scan."
        raise UnusableSlide(
            f"The file states a scale of {x:.4g} microns a pixel, {limits}. {_FILL_IN}"
            + coarse * (x > MAX_MPP)
        )
    if not abs(y / x - 1) <= MAX_SKEW:
        raise UnusableSlide(
            f"The file states pixels of {x:.4g} by {y:.4g} microns, which are not square. "
            f"If that is so, export it with square ones. If not: {_FILL_IN}"
        )
    return x


def openslide_scale(properties: Mapping[str, str]) -> Scale | None:
    if x := float(properties.get("openslide.mpp-x", 0)):
        return x, float(properties.get("openslide.mpp-y", x))
    x, y = (float(properties.get(f"tiff.{axis}Resolution", 0)) for axis in "XY")
    return _from_resolution(x, y, properties.get("tiff.ResolutionUnit", ""))


def tiff_scale(page: TiffPage, ome: Element | None) -> Scale | None:
    """`ome` is the image's `Pixels` element, if it has one."""
    if ome is not None:
        x, y = (
            float(ome.get(f"PhysicalSize{axis}") or 0)
            * _MICRONS_IN.get(ome.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "XY"
        )
        if x:
            return x, y or x
    # OpenSlide does not recognise every Aperio file.
    if page.is_svs and page.is_tiled and (found := _APERIO_MPP.search(page.description)):
        return float(found[1]), float(found[1])
    if "XResolution" not in page.tags:
        return None
    unit = getattr(page.resolutionunit, "name", "")
    # ImageJ counts in its own unit, whatever the tag says.
    unit = str((page.parent.imagej_metadata or {}).get("unit", unit))
    (x, x_over), (y, y_over) = (page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY")
    return _from_resolution(x_over and x / x_over, y_over and y / y_over, unit)


def _from_resolution(x: float, y: float, unit: str) -> Scale | None:
    microns = _MICRONS_IN.get(unit.lower())
    # Writers that know no scale store a resolution of 1.
    if not microns or x <= 0 or (x == 1 and microns > 1):
        return None
    return microns / x, microns / (y or x)
