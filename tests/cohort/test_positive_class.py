import pytest

from hemil.outcomes.classes.positive import choose_positive


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("MSI-H", "MSI-L"), ("MSI-H", "MSS"), ("N+", "N0"), ("N+", "N-"), ("HRD", "HRP")],
)
def test_clinical_shorthand_names_the_positive_class(positive, negative):
    assert choose_positive(sorted([positive, negative]), None) == positive


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        *[("Stage IV", "stage I"), ("Stage 4", "Stage 1"), ("grade 3", "grade 1"), ("2", "1")],
        *[("Gleason 10", "Gleason 6"), ("III-IV", "I-II"), ("pT3a", "pT1"), ("3+", "1+")],
        *[(">50", "\u226450"), ("advanced", "early"), ("DECEASED", "LIVING"), ("1", "-1")],
        ("1 tumor", "2 normal"),
    ],
)
def test_the_higher_grade_or_stage_is_positive(positive, negative):
    assert choose_positive(sorted([positive, negative]), None) == positive
