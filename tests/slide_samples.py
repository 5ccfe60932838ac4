"""Drawn tissue, and slides in several vendors' formats."""

import cv2
import numpy as np
import tifffile

HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
GLASS = 243
STORED_PX = 240


def tissue(height, width, seed=0):
    """Blotches of both stains."""
    coarse = np.random.default_rng(seed).random((height // 12 + 1, width // 12 + 1, 2))
    od = (coarse**2 * [1.0, 0.6] + [0.05, 0.2]) @ [HAEMATOXYLIN, EOSIN]
    return cv2.resize((255 * np.exp(-od)).astype(np.uint8), (width, height))


def on_glass(pixels, margin):
    return np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=GLASS)


def reduced(pixels, factor):
    size = pixels.shape[1] // factor, pixels.shape[0] // factor
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def aperio(mpp):
    return {"description": f"Aperio Image Library v12\n|MPP = {mpp}"}


def per_cm(mpp):
    return {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "centimeter"}


def write_pyramid(path, pixels, factors=(1,), container=None, **options):
    defaults = {"tile": (STORED_PX,) * 2, "compression": "jpeg", "photometric": "rgb"}
    with tifffile.TiffWriter(path, **container or {}) as tiff:
        for factor in factors:
            level = {"subfiletype": int(factor > 1), "metadata": None}
            image = reduced(pixels, factor)
            if options.get("planarconfig") == "separate":
                image = image.transpose(2, 0, 1)
            tiff.write(image, **{**defaults, **level, **options})
    return path


def write_svs(path, pixels, mpp=0.5, factors=(1,), **options):
    return write_pyramid(path, pixels, factors, **{**aperio(mpp), **options})


def write_leica(path, pixels, corner, frame, mpp=0.5):
    """A scan that fills only part of its frame: OpenSlide gives it bounds and transparency."""
    height, width = pixels.shape[:2]
    nm = round(mpp * 1000)
    description = f"""<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{frame[0] * nm}" sizeY="{frame[1] * nm}"><image>
    <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * nm}" sizeY="{height * nm}"
          offsetX="{corner[0] * nm}" offsetY="{corner[1] * nm}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
    <illuminationSettings><illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    return write_pyramid(path, pixels, description=description, **per_cm(mpp))


def write_philips(path, pixels, mpp=0.5, factors=(1, 2, 4)):
    """Each level is padded to whole stored tiles, as the scanner does."""

    def attribute(name, value):
        return f'<Attribute Name="{name}">{value}</Attribute>'

    def spacing(factor):
        return attribute("DICOM_PIXEL_SPACING", '"{0}" "{0}"'.format(factor * mpp / 1000))

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(factor)}</DataObject>'
        for factor in factors
    )
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacing(1)
    image += attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", f"<Array>{levels}</Array>")
    images = f'<Array><DataObject ObjectType="DPScannedImage">{image}</DataObject></Array>'
    description = attribute("PIM_DP_SCANNED_IMAGES", images)
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            level = reduced(pixels, factor)
            padding = [(0, -side % 256) for side in level.shape[:2]]
            tiff.write(
                np.pad(level, [*padding, (0, 0)], constant_values=255),
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(factor > 1),
                software="Philips DP v1.0",
                description=f'<DataObject ObjectType="DPUfsImport">{description}</DataObject>',
                metadata=None,
            )
    return path


def write_repeating(path, side, stored, choose, mpp=0.5):
    """A one-level slide of any size: tile (column, row) is `stored[choose(column, row)]`."""
    import imagecodecs

    n = -(-side // STORED_PX)
    streams = [imagecodecs.jpeg8_encode(pixels, level=90) for pixels in stored]
    tifffile.imwrite(
        path,
        iter(streams + [b"0"] * (n * n - len(streams))),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(STORED_PX,) * 2,
        compression="jpeg",
        metadata=None,
        **per_cm(mpp),
    )
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name in ("TileOffsets", "TileByteCounts"):
            tag = tiff.pages[0].tags[name]
            values = tag.value
            tag.overwrite([values[choose(column, row)] for row, column in np.ndindex(n, n)])
    return path


def damage(path, index, start=0.0, end=1.0):
    """Zero a share of the bytes of one stored tile of level 0."""
    with tifffile.TiffFile(path) as tiff:
        offset, count = tiff.pages[0].dataoffsets[index], tiff.pages[0].databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset + int(start * count))
        file.write(bytes(int(end * count) - int(start * count)))


def leave_out(path, index, page=0):
    """Mark a stored tile as not scanned."""
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tag = tiff.pages[page].tags["TileByteCounts"]
        tag.overwrite([0 if number == index else n for number, n in enumerate(tag.value)])
