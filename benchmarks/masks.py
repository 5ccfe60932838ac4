"""Draw a contact sheet of tissue masks: hemil's beside plain Otsu's and CLAM's.

python benchmarks/masks.py OVERVIEWS --clam CLAM_CHECKOUT --out masks.jpg

OVERVIEWS is a folder of pictures of whole slides. Where `NAME_artefact.png` marks the pen in
`NAME.png`, the share of that pen which each mask keeps is printed.
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from hemil.slide.tissue import find_tissue, otsu

CLAM_MPP = 0.25
DROPPED = np.array([40, 150, 170])


def clam_mask(picture: np.ndarray, mpp: float) -> np.ndarray:
    """Run CLAM's segmentation at its defaults, as if the picture were a level of a 40x scan."""
    from openslide import ImageSlide
    from wsi_core.WholeSlideImage import WholeSlideImage

    downsample = mpp / CLAM_MPP
    slide = WholeSlideImage.__new__(WholeSlideImage)
    slide.wsi = ImageSlide(Image.fromarray(picture))
    slide.level_dim, slide.level_downsamples = [slide.wsi.dimensions], [(downsample, downsample)]
    areas = {"a_t": 100, "a_h": 16, "max_n_holes": 8}
    slide.segmentTissue(seg_level=0, sthresh=8, mthresh=7, close=4, filter_params=areas)
    mask = np.zeros(picture.shape[:2], np.uint8)
    for outline, holes in zip(slide.contours_tissue, slide.holes_tissue, strict=True):
        rings = [np.round(ring / downsample).astype(np.int32) for ring in (outline, *holes)]
        mask |= cv2.fillPoly(np.zeros_like(mask), rings, 1)
    return mask > 0


def panel(picture: np.ndarray, mask: np.ndarray | None, title: str, side: int) -> Image.Image:
    """Show what a mask keeps as it is, and what it drops under teal."""
    if mask is not None:
        picture = np.where(mask[..., None], picture, picture // 3 + DROPPED // 2).astype(np.uint8)
    image = Image.fromarray(picture)
    image = image.rotate(90, expand=True) if image.height > 1.5 * image.width else image
    scale = side / max(image.size)
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.LANCZOS)
    framed = Image.new("RGB", (side + 4, image.height + 20), "white")
    framed.paste(image, (0, 18))
    ImageDraw.Draw(framed).text((2, 1), title, "black", font_size=14)
    return framed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overviews", type=Path)
    parser.add_argument("--clam", type=Path, required=True, help="a checkout of CLAM")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", default="*", help="a pattern for the pictures' names")
    parser.add_argument("--side", type=int, default=480, help="of a panel, in pixels")
    parser.add_argument("--short-mm", type=float, default=22, help="a picture's short side")
    args = parser.parse_args()
    sys.path.insert(0, str(args.clam))

    rows = []
    for path in sorted(args.overviews.glob(args.only)):
        if path.stem.endswith("_artefact"):
            continue
        picture = np.asarray(Image.open(path).convert("RGB"))
        mpp = 1000 * args.short_mm / min(picture.shape[:2])
        masks = {
            "hemil": find_tissue(picture, mpp)[0],
            "Otsu": otsu(picture),
            "CLAM": clam_mask(picture, mpp),
        }
        if (marks := path.with_name(f"{path.stem}_artefact.png")).exists():
            pen = np.asarray(Image.open(marks)) > 0
            for name, mask in masks.items():
                print(f"{path.name}: {name} keeps {mask[pen].mean():.1%} of the marked pen")
        columns = {path.name: None, **masks}
        rows.append(np.hstack([panel(picture, m, name, args.side) for name, m in columns.items()]))
    Image.fromarray(np.vstack(rows)).save(args.out, quality=90)


if __name__ == "__main__":
    main()
