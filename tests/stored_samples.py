"""Stored tiles in every encoding, and TIFF and DICOM files written from them."""

import io
import math
import re
import struct

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate, encapsulate_extended

JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
SIDE = 128


def cut(pixels, side=SIDE):
    padded = np.pad(pixels, [(0, -n % side) for n in pixels.shape[:2]] + [(0, 0)], mode="edge")
    rows, columns = (range(0, n, side) for n in padded.shape[:2])
    return [padded[y : y + side, x : x + side].copy() for y in rows for x in columns]


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def jpeg(planes, *, jfif, names=b"\1\2\3", subsampling=0):
    """Compress three planes as they are, with or without a marker that says YCbCr."""
    image = Image.frombytes("YCbCr", planes.shape[1::-1], planes.tobytes())
    image.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=subsampling)
    stream = bytearray(file.getvalue())
    frame, scan = stream.index(b"\xff\xc0\x00\x11"), stream.index(b"\xff\xda\x00\x0c")
    stream[frame + 10 : frame + 19 : 3] = stream[scan + 5 : scan + 11 : 2] = names
    return bytes(stream if jfif else stream.replace(JFIF, b""))


def jpeg2000(planes, **options):
    return imagecodecs.jpeg2k_encode(planes, codecformat="j2k", **{"reversible": True} | options)


def write_streams(path, shape, streams, photometric, side=SIDE, compression="jpeg", **options):
    """A TIFF of ready streams, under the photometric tag given whatever they hold."""
    layout = {"shape": shape, "dtype": np.uint8, "tile": (side, side), "metadata": None}
    tifffile.imwrite(path, iter(streams), compression=compression, **layout, **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tag = tiff.pages[0].tags["PhotometricInterpretation"]
        tag.overwrite(tifffile.PHOTOMETRIC[photometric])
    return path


def _item(**values):
    item = Dataset()
    item.update(values)
    return item


def write_dicom(
    path, shape, frames, syntax, photometric="RGB", *, mpp=0.5, table="basic", places=None, **tags
):
    """One file of a series. `places` gives each frame's x and y; without, they are in order."""
    spacing = _item(PixelSpacing=[f"{each / 1000:.8f}" for each in np.broadcast_to(mpp, 2)])
    header = _item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[path.name]),
        SeriesInstanceUID=uid.generate_uid(entropy_srcs=[str(path.parent)]),
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_SPARSE" if places else "TILED_FULL",
        SharedFunctionalGroupsSequence=[_item(PixelMeasuresSequence=[spacing])],
        TotalPixelMatrixRows=shape[0],
        TotalPixelMatrixColumns=shape[1],
        Rows=SIDE,
        Columns=SIDE,
        NumberOfFrames=len(frames),
        PhotometricInterpretation=photometric,
        SamplesPerPixel=3,
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    header.update(tags)
    if places:
        positions = (
            _item(
                ColumnPositionInTotalImagePixelMatrix=x + 1,
                RowPositionInTotalImagePixelMatrix=y + 1,
            )
            for x, y in places
        )
        header.PerFrameFunctionalGroupsSequence = [
            _item(PlanePositionSlideSequence=[position]) for position in positions
        ]
    if not syntax.is_encapsulated:
        header.PixelData = b"".join(frames)
    elif table == "extended":
        data, offsets, lengths = encapsulate_extended(frames)
        header.update({"ExtendedOffsetTable": offsets, "ExtendedOffsetTableLengths": lengths})
        header.PixelData = data
    else:
        header.PixelData = encapsulate(frames, 1 + ("split" in table), has_bot="basic" in table)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = syntax
    header.save_as(path, enforce_file_format=True)
    return path


def read_whole(path, mpp=None):
    from hemil.slide import open_slide

    with open_slide(path, mpp) as slide:
        return slide.read_region(0, 0, slide.width, slide.height)


def error(pixels, expected):
    assert pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected).mean()


def write_ndpi(path, levels, mpp=0.5, interval_px=128, subsampling=0, planes=None, quality=90):
    """Each picture is one JPEG with restart markers, as a NanoZoomer writes it.

    `planes` gives each one's focal plane. Directories have 64-bit offsets, which TIFF lacks.
    """
    content, link = bytearray(b"II*\0" + bytes(8)), 4
    for pixels, plane in zip(levels, planes or [0] * len(levels), strict=True):
        height, width = pixels.shape[:2]
        n_blocks = math.gcd(width, interval_px) // (16 if subsampling else 8)
        options = {"subsampling": subsampling, "restart_marker_blocks": n_blocks}
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality, **options)
        stream = file.getvalue()
        first = stream.index(b"\xff\xda\x00\x0c") + 14
        starts = [
            first,
            *(m.end() for m in re.compile(rb"\xff[\xd0-\xd7]").finditer(stream, first)),
        ]
        factor = levels[0].shape[1] / width
        per_cm = (5, "I", [round(1e4 / mpp / factor), 1])
        longs = {256: width, 257: height, 273: len(content), 278: height, 279: len(stream)}
        tags = {
            **{tag: (4, "I", [value]) for tag, value in longs.items()},
            **{tag: (3, "H", [n]) for tag, n in {259: 7, 262: 6, 277: 3, 296: 3, 65420: 1}.items()},
            258: (3, "H", [8, 8, 8]),
            271: (2, "B", b"Hamamatsu\0"),
            282: per_cm,
            283: per_cm,
            65421: (11, "f", [10 / mpp / factor]),
            65424: (9, "i", [plane]),
            65426: (4, "I", starts),
        }
        content += stream
        entries = b""
        for tag, (kind, code, values) in sorted(tags.items()):
            value = struct.pack(f"<{len(values)}{code}", *values)
            if len(value) > 4:
                value, content = struct.pack("<I", len(content)), content + value
            entries += struct.pack("<HHI4s", tag, kind, len(values) // (1 + (kind == 5)), value)
        struct.pack_into("<Q", content, link, len(content))
        content += struct.pack("<H", len(tags)) + entries
        link = len(content)
        content += bytes(8 + 4 * len(tags))
    path.write_bytes(content)
    return path
