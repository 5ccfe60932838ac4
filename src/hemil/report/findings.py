"""A finished study's result files, read once and indexed for the report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.report.verdicts import ModelName, Verdict, model_names, read_verdicts
from hemil.slide import SlideRecord, read_record
from hemil.store import Results, Row, read_bag, read_json, read_table

FLAWED = 0.1
"""Share of blurred or of inked tiles from which a slide is pointed out."""
SPLITS = ("test", "val", "val-sites")


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval, where it has one."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, row: Row, column: str = "value") -> "Estimate":
        low, high = (float(row[key]) if row[key] else None for key in ("low", "high"))
        return cls(float(row[column]), low, high)

    @property
    def figure(self) -> str:
        return decimals(self.value)

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return "no interval"
        return f"{decimals(self.low)} to {decimals(self.high)}"

    def __str__(self) -> str:
        return f"{self.figure} ({self.interval})"


def decimals(value: float) -> str:
    """Write three decimals, never rounding an imperfect score up to 1."""
    return f"{min(value, 0.999) if value < 1 else value:.3f}".replace("-", "\N{MINUS SIGN}")


class Scope(NamedTuple):
    """The slides behind a figure: one split of a cohort, or of a site."""

    group: str
    split: str


Metrics = dict[tuple[ModelName, Scope, str], dict[str, Estimate]]


def _index(rows: list[Row], group: str) -> Metrics:
    metrics: Metrics = {}
    for row in rows:
        model = ModelName(row["encoder"], row["aggregator"])
        found = metrics.setdefault((model, Scope(row[group], row["split"]), row["level"]), {})
        if row["value"]:
            found[row["metric"]] = Estimate.of(row)
    return metrics


class Findings:
    """The tables of a study. `lead` is the config's first model, so no result chose it."""

    def __init__(self, study: Study, config: Config, results: Results) -> None:
        self.study, self.config, self.results = study, config, results
        verdicts = read_verdicts(results.root / "predictions.tsv", study)
        self.models = [m for m in model_names(config) if m in verdicts] or model_names(config)
        self.lead = self.models[0]
        self.verdicts = verdicts.get(self.lead, [])
        predicted = {verdict.slide_id for verdict in self.verdicts}
        self.excluded = {
            row["slide_id"]: row["reason"]
            for row in self.table("slides.tsv")
            if row["status"] == "excluded" and row["slide_id"] not in predicted
        }
        """The slides that the lead model lacks. Another encoder may have lost others."""
        self.used = [slide for slide in study.slides if slide.slide_id not in self.excluded]
        self.cohorts = sorted({slide.cohort for slide in study.slides})
        held_out = read_verdicts(results.root / "site_predictions.tsv", study)
        self._site_verdicts = held_out.get(self.lead, [])
        metrics = self.table("metrics.tsv")
        self._metrics = _index(metrics, "cohort")
        self.site_metrics = _index(self.table("site_metrics.tsv"), "site")
        self.notes = {
            (Scope(row["cohort"], row["split"]), row["level"]): row["note"]
            for row in metrics
            if row["note"] and (row["encoder"], row["aggregator"]) == self.lead
        }
        """What the lead model's metrics leave out, by scope and level."""

    @cached_property
    def flawed(self) -> dict[str, str]:
        """The slides in use that have many blurred or inked tiles, the worst first."""
        found = []
        for row in self.table("slides.tsv"):
            shares = {flaw: float(row.get(flaw) or 0) for flaw in ("blurred", "inked")}
            said = [f"{share:.0%} {flaw}" for flaw, share in shares.items() if share >= FLAWED]
            if said and row["slide_id"] not in self.excluded:
                found.append((-max(shares.values()), row["slide_id"], ", ".join(said)))
        return {slide_id: said for _, slide_id, said in sorted(found)}

    def table(self, name: str) -> list[Row]:
        path = self.results.root / name
        return read_table(path) if path.exists() else []

    def metrics(
        self, scope: Scope, level: str = "slide", model: ModelName | None = None
    ) -> dict[str, Estimate]:
        return self._metrics.get((model or self.lead, scope, level), {})

    def auc(self, scope: Scope, model: ModelName | None = None) -> Estimate | None:
        return self.metrics(scope, model=model).get("auc")

    def labelled(self, scope: Scope) -> list[Verdict]:
        """Return the lead model's verdicts in a scope. A cohort of no slide pools them all."""
        return self._labelled[scope.group if scope.group in self.cohorts else None, scope.split]

    def pooled(self, split: str) -> list[Verdict]:
        return self._labelled[None, split]

    @cached_property
    def _labelled(self) -> dict[tuple[str | None, str], list[Verdict]]:
        groups = defaultdict(list)
        for verdict in self.verdicts + self._site_verdicts:
            if verdict.label is not None:
                for cohort in (verdict.cohort, None):
                    groups[cohort, verdict.split].append(verdict)
        return groups

    @cached_property
    def scopes(self) -> list[Scope]:
        """Test before cross-validation, and the largest first: never by result."""
        found = {scope for model, scope, _ in self._metrics if model == self.lead}
        return sorted(found, key=lambda s: (SPLITS.index(s.split), -len(self.labelled(s)), s.group))

    def largest(self, split: str) -> Scope | None:
        """Return the largest scope of a split that has an AUC."""
        return next((s for s in self.scopes if s.split == split and self.auc(s)), None)

    @property
    def headline(self) -> Scope | None:
        return self.largest("test") or self.largest("val")

    @property
    def for_choosing(self) -> Scope | None:
        """Where models are ranked: out of fold, with sites held out if site tells the label."""
        return self.largest("val-sites") or self.largest("val")

    @property
    def judged(self) -> list[Scope]:
        """The scopes that a reader will quote: the tests and the headline."""
        return [s for s in self.scopes if s.split == "test" or s == self.headline]

    @property
    def is_demo(self) -> bool:
        """Whether the slides are the drawn ones, which the demo keeps among its results."""
        root = self.results.root
        return root.name == "demo" and all(s.is_relative_to(root) for s in self.config.samples)

    def split_name(self, split: str) -> str:
        validation = "Cross-validation" if self.study.n_folds > 1 else "Validation"
        held_out = f"{self.study.held_out.title()}s held out"
        return {"test": "Test", "val": validation, "val-sites": held_out}[split]

    def name(self, scope: Scope) -> str:
        split = self.split_name(scope.split)
        if len(self.cohorts) == 1:
            return split
        return f"{split}: {scope.group if scope.group in self.cohorts else 'cohorts pooled'}"

    @cached_property
    def records(self) -> dict[str, SlideRecord]:
        """What tiling found, for the rows that have a slide."""
        paths = {s.slide_id: self.results.record(s.slide_id) for s in self.study.slides if s.path}
        return {slide_id: read_record(path) for slide_id, path in paths.items() if path.exists()}

    @cached_property
    def stain_fallbacks(self) -> dict[str, str]:
        """Why each slide that was given standard stain colours has none of its own."""
        paths = {s.slide_id: self.results.stains(s.slide_id) for s in self.used if s.path}
        fits = {slide_id: read_json(path) for slide_id, path in paths.items() if path.exists()}
        return {slide_id: fit["fallback"] for slide_id, fit in fits.items() if fit["fallback"]}

    def has_slide_vectors(self, encoder: str) -> bool:
        """Whether each of an encoder's bags is one row that stands for a whole slide."""
        paths = (self.results.bag(encoder, row.slide_id) for row in self.used if row.features)
        return bool(self.n_unplaced(encoder)) and all(
            len(read_bag(path).features) == 1 for path in paths if path.is_dir()
        )

    def n_unplaced(self, encoder: str) -> int:
        """Count an encoder's bags that have no coordinates, without reading their features."""
        bags = (self.results.bag(encoder, row.slide_id) for row in self.used if row.features)
        return sum(bag.is_dir() and not (bag / "coords").is_dir() for bag in bags)

    @cached_property
    def saved_model(self) -> dict[str, Any]:
        """The lead model's own record of how it was made."""
        return read_json(self.results.model(*self.lead) / "model.json")

    @property
    def call(self) -> str:
        """Say how the lead model's probabilities become a predicted class."""
        model = self.saved_model
        if model["threshold"] is not None:
            threshold = decimals(model["threshold"])
            return f"A slide is called {model['positive']} from a probability of {threshold}."
        if len(set(model["shares"])) == 1:
            return "A slide is called its likeliest class."
        return "A slide is called the class that most exceeds its mean validation probability."

    @property
    def knows_patients(self) -> bool:
        return all(slide.patient_is_known for slide in self.used if slide.label is not None)


def n_patients(slides: Iterable[SlideRow | Verdict]) -> int:
    return len({slide.patient_id for slide in slides})
