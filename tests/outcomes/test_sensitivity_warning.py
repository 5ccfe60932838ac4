import pytest

from hemil.cohort import SlideRow
from hemil.config import TargetSettings
from hemil.outcomes.reading import reader_for


@pytest.mark.parametrize(("n_positive", "is_warned"), [(18, True), (19, False)])
def test_a_sensitivity_that_too_few_patients_cannot_promise_is_warned_of(n_positive, is_warned):
    entry = {"name": "x", "classes": ["no", "yes"], "positive": "yes", "sensitivity": 0.95}
    reader = reader_for(TargetSettings.model_validate(entry))
    labels = ["no"] * 30 + ["yes"] * n_positive

    reader.task([SlideRow(str(n), str(n), "", outcome=label) for n, label in enumerate(labels)])

    assert any("sensitivity of 0.947" in warning.text for warning in reader.warnings) == is_warned
    assert len(reader.warnings) == is_warned
