"""What a study asks of its slides: one Task for each kind of target."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from hemil.errors import HemilError
from hemil.outcomes.classes import Classes
from hemil.outcomes.ordinal import Ordinal
from hemil.outcomes.regression import Regression
from hemil.outcomes.survival import Survival
from hemil.outcomes.task import Calibration, Outcome, Task

__all__ = [
    "TASKS",
    "AnyTask",
    "Calibration",
    "Classes",
    "Ordinal",
    "Outcome",
    "Regression",
    "Survival",
    "Task",
    "load_calibration",
    "load_task",
]

TASKS: dict[str, type[Task]] = {
    "classes": Classes,
    "ordinal": Ordinal,
    "regression": Regression,
    "survival": Survival,
}


def load_task(saved: Task | dict[str, Any]) -> Task:
    """Return the task that `Task.model_dump` described."""
    if isinstance(saved, Task):
        return saved
    if saved["kind"] not in TASKS:
        raise HemilError(f"This hemil knows no target of kind '{saved['kind']}'. Upgrade it.")
    return TASKS[saved["kind"]].model_validate(saved)


AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(load_task)]
"""A field of this type takes a task of any kind through pydantic's JSON and back."""


def load_calibration(saved: dict[str, Any]) -> Calibration:
    """Return the calibration, and with it the task, in the contents of a `model.json`."""
    if "task" in saved:
        task = load_task(saved["task"])
    else:  # Formats 1 to 3 knew only classes, and did not name their column.
        task = Classes(name="label", classes=saved["classes"], positive=saved["positive"])
    return task.calibration_type.from_json(task, saved)
