"""Package names that are imported on first use, so that light jobs never wait for heavy ones."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(package: str, **names_by_module: list[str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package` that finds each name in its module."""
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return load
