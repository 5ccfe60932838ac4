"""The libraries that networks come from, one a file. Each is slow to import.

A file has `build(folder, spec) -> nn.Module`, which reads an encoder folder offline, and
`save(module, folder)`. `timm` and `transformers` have `fetch` too, which reads a folder in the
library's layout, offline, and returns the module and the fields of its `Spec`. The modules map
normalised images to pooled features.
"""

from importlib import import_module
from types import ModuleType


def library(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")
