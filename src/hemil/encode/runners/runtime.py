"""OpenVINO, imported so that it sends nothing."""
# ruff: noqa: E402

import sys

# Importing openvino sends a usage event, unless this package is missing: then it uses a mute stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino
from openvino import opset13 as opset

__all__ = ["openvino", "opset"]
