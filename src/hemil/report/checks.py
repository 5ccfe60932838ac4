"""Reasons to trust a target's figures less. Each is raised only where it is true."""

from collections.abc import Iterator
from dataclasses import replace

from hemil.evaluate.predictions import Model
from hemil.outcomes.bootstrap import ALPHA
from hemil.report.estimate import Estimate
from hemil.report.evaluation import Evaluation, Scope
from hemil.report.slide_checks import slide_warnings
from hemil.warning import StudyWarning
from hemil.wording import listed, percent

POOR_FROC = 0.5
VERY_FEW_PATIENTS = 10
FEW_PATIENTS = 25
"""With fewer in a class, one patient moves that class's recall by over four points."""
NO_COST = 0.04
"""A loss of this share of the way from chance to perfect counts as none: 0.02 of an AUC."""


def find_warnings(evaluation: Evaluation) -> list[StudyWarning]:
    """Return the serious ones first."""
    checks = (
        _chance_on_folds,
        _confounding,
        _chance,
        _no_test,
        _drop_on_test,
        _missed_groups,
        _broken_promises,
        _few_patients,
        _subgroup_gaps,
        _from_the_study,
        _missed_lesions,
        slide_warnings,
    )
    warnings = [warning for check in checks for warning in check(evaluation)]
    return sorted(warnings, key=lambda warning: not warning.serious)


def _with_score(evaluation: Evaluation, scope: Scope) -> str:
    return f"{evaluation.name(scope)}, {evaluation.figures.metric_word} {evaluation.score(scope)}"


def _quoted(evaluation: Evaluation) -> list[Scope]:
    """Return the scopes that a reader will quote: the tests and the headline."""
    return [s for s in evaluation.scopes if s.split == "test" or s == evaluation.headline]


def _from_the_study(evaluation: Evaluation) -> Iterator[StudyWarning]:
    yield from (warning for warning in evaluation.study.warnings if warning.topic is None)


def elsewhere(evaluation: Evaluation) -> dict[Scope, Estimate]:
    """Return the scores on slides from places that the model never saw, the worst first."""
    slides = evaluation.used
    training = slides[slides["split"].isin(["train", "val"])]
    tested = slides[slides["split"] == "test"].groupby("cohort")
    external = [
        Scope(cohort, "test")
        for cohort, own in tested
        if not own["site"].dropna().isin(training["site"]).any()
        and (own["site"].notna().all() or cohort not in set(training["cohort"]))
    ]
    scopes = [scope for scope in (evaluation.largest("val-sites"), *external) if scope]
    scores = {scope: score for scope in scopes if (score := evaluation.score(scope))}
    return dict(sorted(scores.items(), key=lambda pair: pair[1].value))


def _confounding(evaluation: Evaluation) -> Iterator[StudyWarning]:
    """It is serious unless holding the sites out is shown to cost nothing."""
    if not (found := [each for each in evaluation.study.warnings if each.topic == "confounding"]):
        return
    text, serious = " ".join(each.text for each in found), any(each.serious for each in found)
    scope, source = evaluation.largest("val-sites"), evaluation.study.held_out
    held_out, shared = evaluation.score(scope), evaluation.score(evaluation.largest("val"))
    if held_out and shared:
        serious = shared.value - held_out.value > NO_COST * (1 - evaluation.task.chance)
        metric, cost = evaluation.figures.metric_word, ", so that costs next to nothing"
        result = (
            f"With whole {source}s held out the {metric} is {held_out}, against {shared} with "
            f"{source}s shared{'' if serious else cost}."
        )
        worst, score = next(iter(elsewhere(evaluation).items()))
        if worst != scope:
            serious |= score.high < shared.value
            result += f" An external test is worse, so go by it: {_with_score(evaluation, worst)}."
        text = f"{result} {text}"
    yield replace(found[0], text=text, serious=serious)


def _chance_on_folds(evaluation: Evaluation) -> Iterator[StudyWarning]:
    """A model that learnt nothing can still be lucky on the test slides."""
    if (scope := evaluation.largest("val")) is None:
        return
    chance = evaluation.task.chance
    if evaluation.may_be_chance(scope):
        yield StudyWarning(
            "No better than chance on its own folds",
            f"{_with_score(evaluation, scope)}. Guessing gives {chance:g}. Nothing shows that the "
            "model learnt the target: do not rely on its predictions or heatmaps, whatever a test "
            "split gives.",
            serious=True,
        )
    if others := [str(m) for m in evaluation.models[1:] if evaluation.may_be_chance(scope, m)]:
        text = f"{listed(others)}: not shown to beat guessing, which gives {chance:g}."
        yield StudyWarning("Other models are no better than chance on their folds", text)


def _chance(evaluation: Evaluation) -> Iterator[StudyWarning]:
    others = (scope for scope in evaluation.scopes if scope != evaluation.largest("val"))
    if scopes := [scope for scope in others if evaluation.may_be_chance(scope)]:
        yield StudyWarning(
            "Not shown to be better than chance",
            f"{'; '.join(_with_score(evaluation, scope) for scope in scopes)}. Guessing gives "
            f"{evaluation.task.chance:g}, and these cases show nothing better.",
            serious=evaluation.headline in scopes,
        )


def _no_test(evaluation: Evaluation) -> Iterator[StudyWarning]:
    if evaluation.largest("test"):
        return
    title, text = "There is no test split", ""
    if evaluation.tests:
        title = f"The test slides give no {evaluation.figures.metric_word}"
        text = "Their outcomes are too few, or all alike. "
    if evaluation.headline:
        text += (
            "The figure above comes from the training patients, on whom the calibration was "
            "fitted and settings may have been tried. Confirm it on new patients."
        )
    yield StudyWarning(title, text, serious=True)


def _drop_on_test(evaluation: Evaluation) -> Iterator[StudyWarning]:
    expected = evaluation.score(evaluation.largest("val"))
    worse = [
        _with_score(evaluation, scope)
        for scope in evaluation.tests
        if expected and (score := evaluation.score(scope)) and score.high < expected.low
    ]
    if worse:
        yield StudyWarning(
            "Worse on test slides than in training",
            f"{'; '.join(worse)}, against {expected} out of fold. Look for a difference in "
            "staining, scanner or case mix.",
            serious=True,
        )


def _missed_groups(evaluation: Evaluation) -> Iterator[StudyWarning]:
    """A good AUC says nothing of the threshold, which often fails to carry to a new cohort."""
    misses = [
        f"{evaluation.name(scope)}, {miss}"
        for scope in _quoted(evaluation)
        for miss in evaluation.figures.missed_groups(evaluation.cases(scope))
    ]
    if misses:
        title = f"Most {evaluation.level}s of a class are called wrongly"
        yield StudyWarning(title, f"{'; '.join(misses)}.", serious=True)


def _broken_promises(evaluation: Evaluation) -> Iterator[StudyWarning]:
    names = evaluation.figures.metric_names
    short = [
        f"{evaluation.name(scope)}. {names[metric]}: {found}, where {percent(aim)} was the aim."
        for scope in evaluation.tests
        for metric, aim in evaluation.figures.promises(evaluation.coverage).items()
        if (found := evaluation.metrics(scope).get(metric)) and found.high < aim
    ]
    if short:
        advice = "These cases are unlike the training ones: calibrate anew before use on them."
        yield StudyWarning("The calibration does not carry over", " ".join([*short, advice]))


def _few_patients(evaluation: Evaluation) -> Iterator[StudyWarning]:
    few, serious = [], False
    for scope in filter(evaluation.score, _quoted(evaluation)):
        counts = evaluation.figures.limiting_counts(evaluation.scored(scope))
        if small := [f"{n} {who}" for who, n in counts.items() if n < FEW_PATIENTS]:
            few.append(f"{evaluation.name(scope)} has {listed(small, 5)}.")
            serious |= scope == evaluation.headline and min(counts.values()) < VERY_FEW_PATIENTS
    if few:
        advice = f"With under {FEW_PATIENTS}, a few patients change the result."
        yield StudyWarning("Few patients", " ".join([*few, advice]), serious)


def _subgroup_gaps(evaluation: Evaluation) -> Iterator[StudyWarning]:
    """Look out of fold and on test, and so ask of each twice the evidence."""
    scopes = set(filter(None, map(evaluation.largest, ("val", "test"))))
    gaps = [
        f"{evaluation.name(scope)}: by {row['column']}, the {evaluation.figures.metric_word} is "
        f"{float(row['gap']):.3f} lower for {row['worst_group']} than for {row['best_group']}."
        for row in evaluation.table("subgroup_comparisons.tsv")
        if (Model.of(row), row["level"]) == (evaluation.lead, evaluation.level)
        and (scope := Scope(row["cohort"], row["split"])) in scopes
        and float(row["p_adjusted"] or 1) < ALPHA / len(scopes)
    ]
    if gaps:
        text = " ".join([*gaps, "That is beyond chance, after correction for the number of tests."])
        yield StudyWarning("The model works less well for a subgroup", text)


def _missed_lesions(evaluation: Evaluation) -> Iterator[StudyWarning]:
    poor = [
        f"{evaluation.name(scope)}, lesion FROC {froc}"
        for scope in evaluation.scopes
        if (froc := evaluation.metrics(scope, "lesion").get("froc")) and froc.value < POOR_FROC
    ]
    if poor:
        yield StudyWarning(
            "Heatmap peaks miss most outlined lesions",
            f"{'; '.join(poor)}. Do not rely on the hottest tile to find a lesion.",
        )
