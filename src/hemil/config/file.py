"""Reading a config file."""

import re
from pathlib import Path
from typing import Any

import yaml

from hemil.config.study import Config, parse_config
from hemil.errors import HemilError
from hemil.text import decode

CONFIG_PATH = Path("config/config.yaml")
MAX_BYTES = 200_000
MAX_DEPTH = 12
VALUE_CHARACTERS = 10  # What even an empty value counts for.
# What text that was copied from a page brings along.
_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_HARD_SPACES = re.compile("(?:^|(?<=[:,-]))[ \u00a0]+", re.MULTILINE)


def _refuse_excess(text: str, path: Path) -> None:
    """Measure the config with its aliases written out. The parser's events need no recursion."""
    measures: dict[str | None, tuple[int, int]] = {}  # Each anchor's size and height.
    opened: list[tuple[str | None, int]] = []
    depths: list[int] = []  # The deepest so far, within each collection that is open.
    size = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        place = f"{path}, line {event.start_mark.line + 1}" if event.start_mark else path
        height = 0
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise HemilError(f"{place}: the alias *{event.anchor} refers to itself. Remove it.")
            added, height = measures.get(event.anchor, (0, 0))
            size += added
        elif isinstance(event, yaml.ScalarEvent):
            measures[event.anchor] = len(event.value) + VALUE_CHARACTERS, 0
            size += len(event.value) + VALUE_CHARACTERS
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            depths.append(0)
            size += VALUE_CHARACTERS
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            measures[anchor] = size - start, depths.pop() - len(opened)
        depths = [max(depth, len(opened) + height) for depth in depths]
        if len(opened) + height > MAX_DEPTH:
            raise HemilError(f"{place}: settings nest deeper than the limit of {MAX_DEPTH}.")
        if size > MAX_BYTES:
            raise _too_large(path)


def _too_large(path: Path) -> HemilError:
    return HemilError(
        f"{path} is too large: with its aliases written out, the limit is {MAX_BYTES // 1000} kB. "
        "A config holds settings alone; slides go in a sheet."
    )


def _refuse_repeated_keys(node: yaml.Node | None, path: Path) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item, path)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise HemilError(
                    f"'{name}' is set twice in {path} (lines {lines[name]} and {line}). Keep one."
                )
            lines[name] = line
            _refuse_repeated_keys(value, path)


def read_yaml(path: Path) -> object:
    """Parse a YAML file, refusing a repeated key: YAML itself lets the last one win, silently."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        content, _ = decode(path.read_bytes())
        content = _HARD_SPACES.sub(lambda spaces: " " * len(spaces[0]), _FENCE.sub("", content))
        _refuse_excess(content, path)
        _refuse_repeated_keys(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)
    except FileNotFoundError:
        raise HemilError(
            f"There is no {path.absolute()}. Go to the study's folder, or make one: `hemil init`."
        ) from None
    except OSError as error:
        raise HemilError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:  # The latter for a date such as 2024-13-01.
        raise HemilError(
            f"{path} is not valid YAML. Indent with spaces, and check the quotes.\n{error}"
        ) from None


def read_config(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise HemilError(f"{path} must hold `key: value` lines, such as `samples: [samples.tsv]`.")
    return values


def load_config(path: Path = CONFIG_PATH) -> Config:
    return parse_config(read_config(path), str(path))
