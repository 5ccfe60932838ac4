import pytest
from made_up_study import MARKUP, TARGETS, make_study, rows_of, with_outcomes

from hemil.report import write_report, write_study_report


@pytest.fixture(scope="session")
def slide_study(tmp_path_factory):
    """Two models on slides, with markup in every kind of name, and its report."""
    rows = rows_of(24, ("normal", MARKUP), n_test=10)
    for number, row in enumerate(rows):
        row["cohort"] = "<i>other</i>" if number >= 20 else "main"
        row["site"] = f"<u>{number // 2 % 2}</u>"
        row["annotation"] = "lesion.geojson" if row["label"] == MARKUP else ""
    rows[15]["slide_id"] = "<img src=x onerror=alert(1)>&amp;"
    rows[16]["label"] = rows[16]["split"] = ""
    made = make_study(
        tmp_path_factory.mktemp("study"),
        rows,
        slides=True,
        skill=lambda aggregator, split: 0.7,
        excluded=["s003"],
        flagged=["s014"],
        aggregators=["gat", "mean"],
        evaluation={"bootstrap": 100, "positive": MARKUP},
    )
    write_report(*made)
    return made


@pytest.fixture(scope="session")
def targets_study(tmp_path_factory):
    """A target of each kind, of which the classes are noise, with all their reports."""
    made = make_study(
        tmp_path_factory.mktemp("targets"),
        [row | {"site": f"{row['grade']}-{row['age'] % 3}"} for row in with_outcomes(rows_of(150))],
        weak=["noise"],
        targets=[{"name": "noise", "sensitivity": 0.9}, *TARGETS],
        covariates=["age", "sex"],
        subgroups=["sex"],
    )
    for name in made.study.targets:
        write_report(*made.for_target(name))
    write_study_report(*made)
    return made
