"""Warnings about single slides: those excluded, flagged or flawed."""

from collections.abc import Iterator

from hemil.report.evaluation import Evaluation
from hemil.warning import StudyWarning
from hemil.wording import counted, listed

MIN_LOST, MIN_LOSS_RATIO = 3, 3
"""Lopsided exclusions: a group loses this many slides, at this many times the others' rate."""


def slide_warnings(evaluation: Evaluation) -> Iterator[StudyWarning]:
    quality, predictions = evaluation.quality, evaluation.predictions
    if quality.excluded:
        yield _exclusions(evaluation)
    unplaced = [
        f"{n:,} of {len(quality.used):,} in {encoder.name}"
        for encoder in evaluation.config.encoders
        if (n := quality.n_unplaced(encoder.name)) and not quality.has_slide_vectors(encoder.name)
    ]
    if unplaced:
        yield StudyWarning(
            "Features without tile positions",
            f"Slides whose features have no coordinates: {listed(unplaced)}. They get no heatmap, "
            "and a graph aggregator links each of their tiles to itself alone.",
        )
    if len(flagged := predictions[predictions["flags"] != ""]):
        n_new = predictions["split"].isin(["test", "unlabelled"]).sum()
        yield StudyWarning(
            f"{counted(len(flagged), 'prediction')} flagged",
            f"Out of {n_new:,} on test and unlabelled slides. Each is unlike the training "
            "slides, or the folds' models disagree on it. They still count in the figures.",
            slides=dict(zip(flagged["slide_id"], flagged["flags"], strict=True)),
            source="predictions.tsv",
        )
    if flawed := quality.flawed:
        worst = listed([f"{slide_id} ({said})" for slide_id, said in flawed.items()], 3)
        yield StudyWarning(
            f"{counted(len(flawed), 'slide')} with many blurred or inked tiles",
            f"The worst: {worst}. Blurred tiles are used, and tissue under ink is lost. Clean "
            "these slides or scan them again, above all if they share an outcome.",
            slides=flawed,
            source="slides.tsv",
        )
    if fallbacks := quality.stain_fallbacks:
        yield StudyWarning(
            f"The stain fit failed on {counted(len(fallbacks), 'slide')}",
            "Standard colours stand in for their own. Check that they are H&E and not faded.",
            slides=fallbacks,
            source="stains/",
        )
    noted = {
        slide_id: "; ".join(record.notes)
        for slide_id, record in quality.records.items()
        if record.notes and slide_id not in quality.excluded
    }
    if noted:
        yield StudyWarning(
            f"{counted(len(noted), 'slide')} with a note from tiling",
            "They were used, and come early under Tissue masks.",
            slides=noted,
            source="records/",
        )


def _exclusions(evaluation: Evaluation) -> StudyWarning:
    slides = evaluation.labelled(evaluation.slides)
    groups = slides["is_excluded"].groupby(evaluation.figures.strata(slides), observed=True)
    counts = groups.agg(["sum", "size"]).sort_values("sum", ascending=False, kind="stable")
    all_lost, n_excluded = counts["sum"].sum(), len(evaluation.quality.excluded)
    shares = [f"{lost} of {n} {name}" for name, lost, n in counts.itertuples() if lost]
    shares += [f"{n_excluded - all_lost} unlabelled"] * int(n_excluded > all_lost)
    title = f"{counted(n_excluded, 'slide')} excluded"
    text = f"Left out of every figure: {listed(shares)}. The reasons are listed below."
    for name, lost, n in counts.itertuples():
        others_rate = (all_lost - lost) / (len(slides) - n) if n < len(slides) else 1
        if lost >= MIN_LOST and lost / n >= MIN_LOSS_RATIO * others_rate:
            advice = "What is left of that group may not stand for it."
            return StudyWarning(f"{title}, above all from {name}", f"{text} {advice}", serious=True)
    return StudyWarning(title, text)
