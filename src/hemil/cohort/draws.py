"""What a study has drawn so far, so that its test patients outlive changes to sheets and config."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hemil.cohort.study import SlideRow
from hemil.config import EvaluationSettings
from hemil.errors import HemilError
from hemil.spelling import value_key
from hemil.store import check_format, read_json

FORMAT_VERSION = 2
REDRAW = "To draw the test patients anew, raise `evaluation.test_draw` by one."
_DECIDING = ("seed", "folds", "test_fraction", "group_by", "test_draw")
Place = TypeVar("Place")


@dataclass
class Draws:
    """The side and fold drawn for each site, patient, slide and content.

    Names get corrected and files replaced, so a slide is known by all of them. What a sheet's
    `split` says is not remembered: it may change.
    """

    settings: EvaluationSettings
    is_test: dict[str, bool] = field(default_factory=dict)
    folds: dict[str, int] = field(default_factory=dict)
    redrawn: bool = False
    """Whether the config has ever asked for other test patients."""
    released: bool | None = None
    """The side, as `is_test`, that a new `test_fraction` takes patients from."""

    def recall(self, drawn: Mapping[str, Place], slides: list[SlideRow]) -> set[Place]:
        """Return where `drawn`, which is `is_test` or `folds`, has put these slides."""
        for keys in (_site_keys, _own_keys) if drawn else ():
            if places := {drawn[key] for key in keys(slides) if key in drawn}:
                return places
        return set()

    def remember(self, drawn: dict[str, Place], slides: list[SlideRow], place: Place) -> None:
        sites = _site_keys(slides) if self.settings.group_by == "site" else []
        drawn.update(dict.fromkeys([*sites, *_own_keys(slides)], place))

    def moved(self, slides: list[SlideRow], is_test: bool) -> list[SlideRow]:
        """Return the slides that were drawn for the other side, and that nobody asked to move."""
        return [
            slide
            for slide in (slides if self.is_test else ())
            if {self.is_test.get(key) for key in _own_keys([slide])}
            - {None, is_test, self.released}
        ]

    def record(self) -> dict[str, Any]:
        """Return what `read_draws` reads. It includes patients who have left the sheets."""
        by_site = self.settings.group_by == "site"
        return {
            "format_version": FORMAT_VERSION,
            "settings": {name: getattr(self.settings, name) for name in _DECIDING},
            "redrawn": self.redrawn,
        } | {
            name: {key: drawn[key] for key in sorted(drawn) if by_site or key[:5] != "site/"}
            for name, drawn in (("is_test", self.is_test), ("folds", self.folds))
        }


def _site_keys(slides: list[SlideRow]) -> Iterable[str]:
    return {f"site/{value_key(slide.site)}" for slide in slides if slide.site}


def _own_keys(slides: list[SlideRow]) -> Iterable[str]:
    for slide in slides:
        yield f"patient/{value_key(slide.patient_id)}"
        yield f"slide/{slide.slide_id}"
        for content in slide.contents:
            yield f"content/{content}"


def read_draws(path: Path, settings: EvaluationSettings) -> Draws:
    """Return what still holds of the earlier draws under the present settings."""
    if not path.exists():
        return Draws(settings)
    record = read_json(path)
    try:
        check_format(path, record["format_version"], FORMAT_VERSION)
        before = EvaluationSettings.model_validate(record["settings"])
        prefix = f"{before.group_by}/" if record["format_version"] == 1 else ""
        is_test, folds = (
            {prefix + key: place for key, place in record[name].items()}
            for name in ("is_test", "folds")
        )
        if {*is_test.values()} <= {True, False} and {*folds.values()} <= {*range(before.folds)}:
            draws = Draws(settings, is_test, folds, record.get("redrawn", False))
            return _carry_over(draws, before)
    except (KeyError, TypeError, AttributeError, ValueError):
        pass
    raise HemilError(f"{path} is damaged. Restore it, or delete it to draw the splits anew.")


def _carry_over(draws: Draws, before: EvaluationSettings) -> Draws:
    now = draws.settings
    changed = {name for name in _DECIDING if getattr(now, name) != getattr(before, name)}
    if "test_draw" in changed or ("group_by" in changed and now.group_by == "site"):
        return Draws(now, redrawn=bool(draws.is_test))
    if changed - {"test_fraction"}:
        draws.folds = {}
    if "test_fraction" in changed:
        draws.released = now.test_fraction < before.test_fraction
        draws.redrawn |= bool(draws.is_test) and not draws.released
    return draws
