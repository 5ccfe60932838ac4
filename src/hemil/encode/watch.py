"""Finding which files a user's code reads, so that a change to any of them shows."""

import os
import site
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import hemil
from hemil.encode.consent import module_file

# These open their files in compiled code, which Python's audit events do not reach.
NATIVE_READERS = (
    ("safetensors", "safe_open"),
    ("safetensors.numpy", "safe_open"),
    ("safetensors.torch", "safe_open"),
    ("torch.jit", "load"),
)
SYSTEM_FOLDERS = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")

_watchers: list[set[str]] = []


def _note(path: object) -> None:
    if isinstance(path, str | os.PathLike):
        for paths in _watchers:
            paths.add(os.path.abspath(path))  # noqa: PTH100 (it drops `..` and keeps links)


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is only ever one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            _note(arguments[0])

    sys.addaudithook(hook)


def _noting(reader: Callable[..., Any]) -> Callable[..., Any]:
    def read(*arguments: Any, **options: Any) -> Any:
        for value in (*arguments, *options.values()):
            _note(value)
        return reader(*arguments, **options)

    return read


def _users_files(paths: set[str], kind: str) -> list[Path]:
    """Leave out the machine's files and installed libraries, but not the user's own package."""
    from huggingface_hub.constants import HF_TOKEN_PATH

    libraries = (Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages())
    ignored = [*map(str, libraries), *SYSTEM_FOLDERS, *hemil.__path__, HF_TOKEN_PATH]
    package = getattr(sys.modules[kind.partition(":")[0].partition(".")[0]], "__path__", [])
    return [
        path
        for path in map(Path, sorted(paths))
        if path.suffix != ".pyc"
        and path.parent.suffix != ".egg-info"
        and path.is_file()
        and (any(map(path.is_relative_to, package)) or not any(map(path.is_relative_to, ignored)))
    ]


@contextmanager
def files_read(kind: str) -> Iterator[list[Path]]:
    """Yield a list that is filled, after the block, with the code and data behind a function."""
    files, paths, modules = [module_file(kind)], set[str](), set(sys.modules)
    _listen()
    with ExitStack() as undo:
        for module, name in [(import_module(module), name) for module, name in NATIVE_READERS]:
            undo.callback(setattr, module, name, reader := getattr(module, name))
            setattr(module, name, _noting(reader))
        _watchers.append(paths)
        undo.callback(_watchers.pop)
        yield files
        # A module is read from its compiled copy, if it has one.
        for name in sys.modules.keys() - modules:
            _note(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
    files += _users_files(paths, kind)
