"""Reading a config file."""

from pathlib import Path

import yaml

from hemil.config.study import Config, parse_config
from hemil.errors import HemilError

CONFIG_PATH = Path("config/config.yaml")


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
        content = path.read_bytes()
        _refuse_repeated_keys(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)
    except FileNotFoundError:
        raise HemilError(
            f"There is no {path.absolute()}. Go to the study's folder, or make one: `hemil init`."
        ) from None
    except yaml.YAMLError as error:
        raise HemilError(
            f"{path} is not valid YAML. Save it as UTF-8, indented with spaces.\n{error}"
        ) from None


def load_config(path: Path = CONFIG_PATH) -> Config:
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise HemilError(f"{path} must hold `key: value` lines, such as `samples: [samples.tsv]`.")
    return parse_config(values, str(path))
