import pytest

from hemil.cohort.classes import choose_positive


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("MSI-H", "MSI-L"), ("MSI-H", "MSS"), ("N+", "N0"), ("N+", "N-"), ("HRD", "HRP")],
)
def test_clinical_shorthand_names_the_positive_class(positive, negative):
    assert choose_positive(sorted([positive, negative]), None) == positive
