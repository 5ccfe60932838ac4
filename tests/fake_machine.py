"""GPUs that only `nvidia-smi` knows of."""

import os

from hemil import hardware

V100 = {"name": "Tesla V100", "driver_version": "535.104.05", "compute_cap": "7.0"}
A100 = {"name": "NVIDIA A100", "driver_version": "535.104.05", "compute_cap": "8.0"}
H100 = {"name": "NVIDIA H100", "driver_version": "580.65.06", "compute_cap": "9.0"}


def fit_program(monkeypatch, folder, name, script):
    """Put a shell script first on the path."""
    program = folder / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")


def fit_cards(monkeypatch, folder, *cards):
    """Have `nvidia-smi` list these cards, and hide any real ones from `hemil.hardware`."""
    cards = [{"uuid": f"GPU-{n}", "compute_mode": "Default"} | c for n, c in enumerate(cards)]
    answers = "".join(
        f"--query-gpu={field}) printf '" + "".join(rf"{c[field]}\n" for c in cards) + "';; "
        for field in (cards[0] if cards else ())
    )
    fit_program(monkeypatch, folder, "nvidia-smi", f"case $1 in {answers} *) exit 2;; esac")
    monkeypatch.setattr(hardware, "AMD_NODES", folder / "nodes")
    monkeypatch.setattr(hardware, "DEVICE_FILES", folder / "dev")
    for level in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{level}_VISIBLE_DEVICES", raising=False)


def fit_amd_cards(folder, *targets):
    """Describe a processor and these cards, as AMD's driver does."""
    for number, target in enumerate([0, *targets]):
        node = folder / "nodes" / str(number)
        node.mkdir(parents=True)
        (node / "properties").write_text(f"simd_count 0\ngfx_target_version {target}\n")
