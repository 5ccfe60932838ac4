"""Fixing an encoder's precision when it is made, so that all its bags are alike."""

import logging
import platform
import shutil
from pathlib import Path

from hemil.config.encoders import Precision
from hemil.config.recipes import DINO, RECIPES
from hemil.device import fp32_forced, one_thread
from hemil.encode.spec import INT8_FILE, SPEC_FILE, WEIGHTS_FILE, Spec, read_spec
from hemil.encode.user_cache import keep_files, kept_files
from hemil.errors import HemilError
from hemil.store import atomic, read_json, write_json
from hemil.store.ledger import hash_content

logger = logging.getLogger(__name__)

# The median on tissue is 0.9998.
INT8_COSINE = 0.999
N_CHECKED = 48
# Raise it when the same weights come to be rounded otherwise.
METHOD = 1


def fix_precision(folder: Path, wanted: Precision | None, *, on_gpu: bool) -> None:
    """Write the precision into a new encoder's folder: by default int8, where it is faster."""
    spec, precision = read_spec(folder), wanted
    if spec.is_plain_vit:
        suits_int8 = not on_gpu and platform.machine() in ("x86_64", "AMD64")
        precision = wanted or ("fp32" if fp32_forced() else "int8" if suits_int8 else "bf16")
    if not precision:
        return
    spec = spec.model_copy(update={"precision": precision})
    if precision == "int8" and not (spec.is_plain_vit and _add_int8(folder, spec)):
        if wanted:
            raise HemilError(f"int8 does not suit the encoder in {folder}. Leave `precision` out.")
        precision = "bf16"
    write_json(folder / SPEC_FILE, read_json(folder / SPEC_FILE) | {"precision": precision})


def _add_int8(folder: Path, spec: Spec) -> bool:
    """Rounding takes seconds, so the user's cache keeps that of the published weights."""
    if spec.source != RECIPES[DINO].repository or "pretraining" in read_json(folder / SPEC_FILE):
        return _write_int8(folder, spec)
    key = f"{METHOD} {hash_content(folder / WEIGHTS_FILE)} {spec.model_dump_json()}"
    if kept := kept_files(key, [INT8_FILE]):
        with atomic(folder / INT8_FILE) as partial:
            shutil.copyfile(kept[INT8_FILE], partial)
        return True
    if is_written := _write_int8(folder, spec):
        keep_files(key, folder, [INT8_FILE])
    return is_written


def _write_int8(folder: Path, spec: Spec) -> bool:
    """Write the int8 weights, unless they change the features of tiles that they never saw."""
    from safetensors.numpy import load_file, save_file

    from hemil.encode.int8 import int8_weights
    from hemil.encode.network import load_network
    from hemil.encode.probe import agreement, drawn_tissue
    from hemil.encode.runners.openvino import OpenVinoRunner
    from hemil.encode.runners.vit_graph import VitGraph, shift_name

    with one_thread():  # The order of sums decides how some weights are rounded.
        weights = int8_weights(load_network(folder))
    tiles = drawn_tissue(N_CHECKED, 160, seed=1)
    features, reference = (
        OpenVinoRunner(VitGraph(each, spec), 1, "fp32").in_batches(tiles)
        for each in (weights, load_file(folder / WEIGHTS_FILE))
    )
    if not (cosine := agreement(features, reference)) >= INT8_COSINE:
        logger.info(f"Not using int8, which moves features to a cosine of {cosine:.4f}.")
        return False
    weights[shift_name(spec)] = (reference - features).mean(0)
    with atomic(folder / INT8_FILE) as partial:
        save_file(weights, partial)
    return True
