"""Tensors that claim to be on `cuda`, compute on the CPU, and refuse to mix with the CPU's.

The claim is a mark on a tensor's storage. A subclass would lose it where `Module.to` swaps a
parameter's `.data`. It shows where data is, and nothing of CUDA's kernels, streams or rounding.
"""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hemil import hardware

CUDA = torch.device("cuda", 0)
# Their tensors may be on different devices.
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}
INDEXING = {"__getitem__", "__setitem__"}
NEEDS_CPU = {"numpy", "__array__"}


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # Under `vmap`.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _is_marked(tensor):
    return getattr(_storage(tensor), "on_cuda", False)


class FakeCuda(TorchFunctionMode):
    """`room` is the size in bytes of the largest tensor that fits."""

    def __init__(self):
        super().__init__()
        self.room, self.peak = float("inf"), 0

    def _mark(self, result):
        for tensor in _tensors(result):
            storage = _storage(tensor)
            if not _is_marked(tensor) and storage.nbytes() > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            storage.on_cuda, self.peak = True, max(self.peak, storage.nbytes())
        return result

    def _move(self, name, tensor, *args, **kwargs):
        was_marked = _is_marked(tensor)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            like = _tensors(args)
            is_marked = _is_marked(like[0]) if like else device.type == "cuda" if device else None
        else:
            copy, dtype, layout, is_marked = False, None, None, name == "cuda"
        is_marked = was_marked if is_marked is None else is_marked
        moved = tensor.to(
            dtype or tensor.dtype,
            copy=copy or is_marked != was_marked,
            memory_format=layout or torch.preserve_format,
        )
        return self._mark(moved) if is_marked else moved

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        tensors = _tensors(args, kwargs)
        is_marked = any(map(_is_marked, tensors))
        if name == "__get__" and is_marked:
            claims = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(func.__self__, "__name__", "")) in claims:
                return claims[attribute]
        kwargs.pop("pin_memory", None)
        if device := kwargs.get("device"):
            made = func(*args, **kwargs | {"device": "cpu"})
            is_wanted = torch.device(device).type == "cuda"
            return self._move("cuda" if is_wanted else "cpu", made)
        if not is_marked:
            return func(*args, **kwargs)
        if name in NEEDS_CPU:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name in CROSSING:
            return func(*args, **kwargs)
        if name in INDEXING and _is_marked(args[0]):
            tensors = []  # Indices and values are copied over.
        if any(tensor.ndim and not _is_marked(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}.")
        return self._mark(func(*args, **kwargs))


@contextmanager
def fake_cuda():
    """Give torch one GPU, also in the threads that start meanwhile."""
    gpu, run_thread, start_autocast = FakeCuda(), threading.Thread.run, torch.autocast.__init__
    card = SimpleNamespace(name="Fake", total_memory=8 * 10**9)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_arch_list": ["sm_90"],
        "get_device_properties": card,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "memory_allocated": 0,
        "Stream": None,
        "stream": nullcontext(),
        "synchronize": None,
        "empty_cache": None,
    }

    def run_with_gpu(thread):
        with gpu:
            run_thread(thread)

    def autocast_on_cpu(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu", *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "max_memory_allocated", lambda *_: gpu.peak)
        patch.setattr(torch.cuda, "reset_peak_memory_stats", lambda *_: setattr(gpu, "peak", 0))
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
        patch.setattr(torch.autocast, "__init__", autocast_on_cpu)
        patch.setattr(threading.Thread, "run", run_with_gpu)
        patch.setattr(hardware, "find_cards", lambda: [hardware.Card("0", card.name)])
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")
        with gpu:
            yield gpu
