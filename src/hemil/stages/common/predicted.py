"""What `hemil predict` leaves in its folder for `hemil view`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from hemil.cohort import Study
from hemil.store import Results, read_json, write_json


@dataclass(frozen=True)
class Predicted:
    study: Study
    fingerprints: dict[str, dict[str, str]]


def _path(results: Results) -> Path:
    return results.state / "predicted.json"


def save_predicted(results: Results, predicted: Predicted) -> None:
    write_json(_path(results), TypeAdapter(Predicted).dump_python(predicted, mode="json"))


def read_predicted(results: Results) -> Predicted | None:
    """Return `None` for a folder that `hemil predict` did not write."""
    if not _path(results).exists():
        return None
    return TypeAdapter(Predicted).validate_python(read_json(_path(results)))
