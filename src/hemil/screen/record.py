"""`screen/screen.json` in a model's folder: what screening did to the held-out slides."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from hemil.errors import HemilError
from hemil.store import atomic, check_format, read_json, write_json
from hemil.store.files import link_or_copy
from hemil.store.results import REFIT_FOLDER

FORMAT_VERSION = 1
FOLDER, CHECK_FILE, LIGHT_FILE = "screen", "screen.json", "light.safetensors"
# A slide of no more tiles is embedded whole.
LEAST_TILES = 128
MAX_CHANGED_SHARE = 0.01
MAX_METRIC_CHANGE = 0.005


class ScreenCheck(BaseModel):
    format_version: int = FORMAT_VERSION
    obstacle: str | None = None
    """Why there is no light network."""
    n_slides: int = 0
    """Held-out slides that were large enough to be screened."""
    n_changed: int = 0
    """Those whose call changed, or whose value moved by a tenth of the spread of all."""
    embedded_share: float = 1.0
    metric: str = ""
    full: float | None = None
    screened: float | None = None
    is_inherited: bool = False
    """Whether the model is a refit, which has no held-out slides of its own."""

    @property
    def passed(self) -> bool:
        few_changed = not self.n_changed or self.n_changed < MAX_CHANGED_SHARE * self.n_slides
        moved = abs((self.screened or 0) - (self.full or 0))
        return not self.obstacle and few_changed and moved <= MAX_METRIC_CHANGE

    @property
    def text(self) -> str:
        if self.obstacle:
            return f"This model cannot screen slides: {self.obstacle}."
        if not self.n_slides:
            return (
                f"Screening (--screen) is untested for this model: no held-out slide has over "
                f"{LEAST_TILES} tiles, so each was embedded whole and no call changed."
            )
        text = (
            f"Screening (--screen) embedded {self.embedded_share:.0%} of the tiles and changed the "
            f"call on {self.n_changed:,} of {self.n_slides:,} held-out slides "
            f"({self.n_changed / self.n_slides:.1%})."
        )
        name = self.metric.replace("auc", "AUC").replace("_", "-")
        if self.full is not None and self.screened is not None:
            text += f" The {name} went from {self.full:.3f} to {self.screened:.3f}."
        if self.is_inherited:
            text += " That was before the model was refitted."
        if not self.passed:
            text += (
                f" This model refuses it: under {MAX_CHANGED_SHARE:.0%} of calls may change, and "
                f"the {name} by at most {MAX_METRIC_CHANGE}."
            )
        return text


def write_screen(model: Path, check: ScreenCheck, light: Path | None = None) -> None:
    """Write a model's `screen/`, and that of its refit."""
    for folder in filter(Path.is_dir, (model, model / REFIT_FOLDER)):
        with atomic(folder / FOLDER) as partial:
            record = check.model_copy(update={"is_inherited": folder != model})
            write_json(partial / CHECK_FILE, record.model_dump())
            if light:
                link_or_copy(light, partial / LIGHT_FILE)


def read_check(model: Path) -> ScreenCheck | None:
    """Return the record in a model's folder, if it has one."""
    path = model / FOLDER / CHECK_FILE
    if not path.is_file():
        return None
    try:
        check = ScreenCheck.model_validate(read_json(path))
    except ValidationError:
        raise HemilError(f"{path} is damaged. Copy the model again.") from None
    check_format(path, check.format_version, FORMAT_VERSION)
    return check


def require_screen(folder: Path) -> ScreenCheck:
    """Refuse a model that has no screen, or whose screen changed too much on held-out slides."""
    check = read_check(folder)
    if check is None:
        raise HemilError(
            f"The model in {folder} has no screen. Leave out --screen. A model that reads slides "
            "gets one when its study is run again."
        )
    if not check.passed:
        raise HemilError(f"{check.text} Leave out --screen.")
    return check
