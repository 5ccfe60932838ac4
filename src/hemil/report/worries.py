"""Reasons to trust a study's figures less, the gravest first. Each is raised only where true."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from hemil.cohort.copies import COPIES, MISLABELLED, PARTED
from hemil.cohort.review import NO_PATIENT
from hemil.cohort.sites import CONFOUNDED, GUARDED
from hemil.cohort.splits import REDRAWN
from hemil.cohort.words import counted
from hemil.report.findings import Estimate, Findings, Scope, n_patients
from hemil.report.words import listed

CHANCE = 0.5
POOR_FROC = 0.5
VERY_FEW_PATIENTS = 10
FEW_PATIENTS = 25
"""With fewer in a class, one patient moves that class's recall by over four points."""
MIN_LOST, MIN_LOSS_RATIO = 3, 3
"""Lopsided exclusions: a class loses this many slides, at this many times the others' rate."""
# Openings of the study's own warnings. One that matches none is still shown, under a plain title.
FAILED = "No results for the model"
SAID_HERE = (FAILED, CONFOUNDED, "The test split of cohort", "There are no test patients")
TITLES = {
    MISLABELLED: ("Copies have different labels", True),
    PARTED: ("A patient may be in two splits", True),
    REDRAWN: ("The test patients were changed", True),
    COPIES: ("Repeated slides", False),
}


@dataclass(frozen=True)
class Worry:
    title: str
    text: str
    grave: bool = False
    """Whether the headline figure may mislead, and not just be rough."""
    slides: dict[str, str] = field(default_factory=dict)
    """The slides concerned, each with its reason."""
    source: str = ""
    """Where they all are, should the page list only some."""


def find_worries(findings: Findings) -> list[Worry]:
    checks = (
        _failed_models,
        _chance_on_folds,
        _sites,
        _chance,
        _no_test,
        _drop_on_test,
        _missed_classes,
        _few_patients,
        _sheet_warnings,
        _missed_lesions,
        _exclusions,
        _no_coordinates,
        _flags,
        _flawed_slides,
        _stain_fallbacks,
        _slide_notes,
    )
    worries = [worry for check in checks for worry in check(findings)]
    return sorted(worries, key=lambda worry: not worry.grave)


def _with_auc(findings: Findings, scope: Scope) -> str:
    return f"{findings.name(scope)}, AUC {findings.auc(scope)}"


def _failed_models(findings: Findings) -> Iterator[Worry]:
    if text := " ".join(each for each in findings.study.warnings if each.startswith(FAILED)):
        yield Worry("A model failed", text, grave=True)


def _sites(findings: Findings) -> Iterator[Worry]:
    warnings = [each for each in findings.study.warnings if each.startswith(CONFOUNDED)]
    text, source = " ".join(warnings), findings.study.held_out
    held_out = findings.largest("val-sites")
    if held_out and (shared := findings.auc(Scope(held_out.group, "val"))):
        text = (
            f"With whole {source}s held out the AUC is {findings.auc(held_out)}, against {shared} "
            f"with {source}s shared. {text}"
        )
    if text:
        guarded = all(each.endswith(GUARDED) for each in warnings)
        yield Worry("Where a slide comes from predicts its label", text, grave=not guarded)


def _may_be_chance(auc: Estimate | None) -> bool:
    return auc is not None and (auc.value if auc.low is None else auc.low) <= CHANCE


def _chance_on_folds(findings: Findings) -> Iterator[Worry]:
    """A model that learnt nothing can still be lucky on the test slides."""
    if (scope := findings.largest("val")) is None:
        return
    if _may_be_chance(findings.auc(scope)):
        yield Worry(
            "No better than chance on its own folds",
            f"{_with_auc(findings, scope)}. Guessing gives {CHANCE}. Nothing shows that the model "
            "learnt the label: do not rely on its calls or heatmaps, whatever a test split gives.",
            grave=True,
        )
    if others := [str(m) for m in findings.models[1:] if _may_be_chance(findings.auc(scope, m))]:
        text = f"{listed(others)}: the AUC's interval reaches down to {CHANCE}."
        yield Worry("Other models are no better than chance on their folds", text)


def _chance(findings: Findings) -> Iterator[Worry]:
    scopes = [
        scope
        for scope in findings.scopes
        if scope != findings.largest("val") and _may_be_chance(findings.auc(scope))
    ]
    if scopes:
        yield Worry(
            "Not shown to be better than chance",
            f"{'; '.join(_with_auc(findings, scope) for scope in scopes)}. Guessing gives "
            f"{CHANCE}, and these slides do not rule it out.",
            grave=findings.headline in scopes,
        )


def _no_test(findings: Findings) -> Iterator[Worry]:
    if findings.largest("test"):
        return
    tested = any(scope.split == "test" for scope in findings.scopes)
    yield Worry(
        "The test slides give no AUC" if tested else "There is no test split",
        ("No test cohort holds two classes. " if tested else "")
        + "The figure above comes from the training patients, on whom calibration and threshold "
        "were fitted and settings may have been tried. Confirm it on new patients.",
        grave=True,
    )


def _drop_on_test(findings: Findings) -> Iterator[Worry]:
    validation = findings.largest("val")
    expected = findings.auc(validation) if validation else None
    if expected is None or expected.low is None:
        return
    worse = [
        _with_auc(findings, scope)
        for scope in findings.scopes
        if scope.split == "test"
        and (auc := findings.auc(scope))
        and auc.high is not None
        and auc.high < expected.low
    ]
    if worse:
        yield Worry(
            "Worse on test slides than in training",
            f"{'; '.join(worse)}, against {expected} out of fold. Look for a difference in "
            "staining, scanner or case mix.",
            grave=True,
        )


def _missed_classes(findings: Findings) -> Iterator[Worry]:
    """A good AUC says nothing of the threshold, which often fails to carry to a new cohort."""
    misses = []
    for scope in findings.judged:
        totals = Counter(verdict.label for verdict in findings.labelled(scope))
        wrong = Counter(verdict.label for verdict in findings.labelled(scope) if verdict.is_wrong)
        misses += [
            f"{findings.name(scope)}, {number} of {totals[label]} labelled {label}"
            for label, number in wrong.items()
            if number > max(1, totals[label] / 2)
        ]
    if misses:
        yield Worry("Most slides of a class are called wrongly", f"{'; '.join(misses)}.", True)


def _few_patients(findings: Findings) -> Iterator[Worry]:
    few, grave = [], False
    for scope in findings.judged:
        verdicts = findings.labelled(scope)
        sizes = {
            name: n_patients(verdict for verdict in verdicts if verdict.label == name)
            for name in findings.study.classes
        }
        small = [f"{n} in {name}" for name, n in sizes.items() if n < FEW_PATIENTS]
        if small and findings.auc(scope):
            few.append(f"{findings.name(scope)} has {listed(small, 5)}.")
            grave |= scope == findings.headline and min(sizes.values()) < VERY_FEW_PATIENTS
    if few:
        advice = f"With under {FEW_PATIENTS} patients in a class, a few of them change the result."
        yield Worry("Few patients", " ".join([advice, *few]), grave)


def _sheet_warnings(findings: Findings) -> Iterator[Worry]:
    for warning in findings.study.warnings:
        if NO_PATIENT in warning:
            yield Worry("Patients are not given", warning, grave=not findings.knows_patients)
        elif not warning.startswith(SAID_HERE):
            titled = (TITLES[opening] for opening in TITLES if warning.startswith(opening))
            title, grave = next(titled, ("From the sheets", False))
            yield Worry(title, warning, grave)


def _missed_lesions(findings: Findings) -> Iterator[Worry]:
    poor = [
        f"{findings.name(scope)}, lesion FROC {froc}"
        for scope in findings.scopes
        if (froc := findings.metrics(scope, "lesion").get("froc")) and froc.value < POOR_FROC
    ]
    if poor:
        yield Worry(
            "Heatmap peaks miss most outlined lesions",
            f"{'; '.join(poor)}. Do not rely on the hottest tile to find a lesion.",
        )


def _exclusions(findings: Findings) -> Iterator[Worry]:
    if not findings.excluded:
        return
    slides = findings.study.slides
    totals = Counter(slide.label for slide in slides)
    lost = Counter(slide.label for slide in slides if slide.slide_id in findings.excluded)
    shares = [f"{n} of {totals[label]} {label or 'unlabelled'}" for label, n in lost.most_common()]
    title = f"{counted(len(findings.excluded), 'slide')} excluded"
    text = f"Left out of every figure: {listed(shares)}. The reasons are listed below."
    del totals[None], lost[None]
    for label, n in lost.most_common():
        others_rate = (lost.total() - n) / (totals.total() - totals[label])
        if n >= MIN_LOST and n / totals[label] >= MIN_LOSS_RATIO * others_rate:
            advice = "What is left of that class may not stand for it."
            yield Worry(f"{title}, above all from {label}", f"{text} {advice}", grave=True)
            return
    yield Worry(title, text)


def _no_coordinates(findings: Findings) -> Iterator[Worry]:
    names = (each.name for each in findings.config.encoders)
    numbers = {n: findings.n_unplaced(n) for n in names if not findings.has_slide_vectors(n)}
    if unplaced := [
        f"{n:,} of {len(findings.used):,} in {name}" for name, n in numbers.items() if n
    ]:
        yield Worry(
            "Features without tile positions",
            f"Slides whose features have no coordinates: {listed(unplaced)}. They get no heatmap, "
            "and a graph aggregator links each of their tiles to itself alone.",
        )


def _flags(findings: Findings) -> Iterator[Worry]:
    flagged = {verdict.slide_id: verdict.flags for verdict in findings.verdicts if verdict.flags}
    if flagged:
        predicted = sum(verdict.split != "val" for verdict in findings.verdicts)
        yield Worry(
            f"{counted(len(flagged), 'prediction')} flagged",
            f"Out of {predicted:,} on test and unlabelled slides. Each is unlike the training "
            "slides, or the folds' models disagree on it. They still count in the figures.",
            slides=flagged,
            source="predictions.tsv",
        )


def _flawed_slides(findings: Findings) -> Iterator[Worry]:
    if flawed := findings.flawed:
        worst = listed([f"{slide_id} ({said})" for slide_id, said in flawed.items()], 3)
        yield Worry(
            f"{counted(len(flawed), 'slide')} with many blurred or inked tiles",
            f"The worst: {worst}. Blurred tiles are used, and tissue under ink is lost. Clean "
            "these slides or scan them again, above all if they are of one class.",
            slides=flawed,
            source="slides.tsv",
        )


def _stain_fallbacks(findings: Findings) -> Iterator[Worry]:
    if fallbacks := findings.stain_fallbacks:
        yield Worry(
            f"The stain fit failed on {counted(len(fallbacks), 'slide')}",
            "Standard colours stand in for their own. Check that they are H&E and not faded.",
            slides=fallbacks,
            source="stains/",
        )


def _slide_notes(findings: Findings) -> Iterator[Worry]:
    noted = {
        slide_id: "; ".join(record.notes)
        for slide_id, record in findings.records.items()
        if record.notes and slide_id not in findings.excluded
    }
    if noted:
        yield Worry(
            f"{counted(len(noted), 'slide')} with a note from tiling",
            "They were used, and come early under Tissue masks.",
            slides=noted,
            source="records/",
        )
