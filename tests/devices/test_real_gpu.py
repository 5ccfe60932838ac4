"""What only a real GPU can show. These tests need no network."""

import sys

import numpy as np
import pytest
import torch
from study_factory import run

from hemil.doctor.samples import draw_tiles, write_encoder
from hemil.encode import load_encoder
from hemil.encode.probe import agreement

pytestmark = pytest.mark.gpu


def test_doctor_finds_every_gpu_to_agree_with_the_cpu():
    printed = run([sys.executable, "-m", "hemil.cli", "doctor"])
    assert printed.count("\nGPU ") == torch.cuda.device_count()


def test_embedding_goes_on_when_memory_runs_out(tmp_path, caplog):
    caplog.set_level("INFO", "hemil")
    encoder, tiles = load_encoder(write_encoder(tmp_path), threads=2), draw_tiles(300, 224)
    roomy = encoder.embed(tiles)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 200e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        cramped = encoder.embed(tiles)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in caplog.text
    assert np.isfinite(cramped).all()
    assert agreement(cramped, roomy) > 0.9999
