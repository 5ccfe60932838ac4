"""Gives records to the warnings that are still plain text. It goes when the last of them does."""

from hemil.cohort.study import Study
from hemil.warning import StudyWarning

SERIOUS = {
    "No results for the model": "A model failed",
    "Copies of one slide have different labels": "Copies have different labels",
    "Patients who may be one person are in": "A patient may be in two splits",
    "no `patient_id`": "Patients are not given",
}


def study_warnings(study: Study) -> list[StudyWarning]:
    return [each if isinstance(each, StudyWarning) else _record(each) for each in study.warnings]


def _record(text: str) -> StudyWarning:
    if text.startswith("The label is confounded"):
        title = "Where a slide comes from predicts its label"
        return StudyWarning(title, text, "already hold" not in text, "confounding")
    if text.startswith(("The test split of cohort", "There are no test patients")):
        return StudyWarning("Few test patients", text, topic="test_size")
    titles = [title for words, title in SERIOUS.items() if words in text]
    return StudyWarning([*titles, "From the sheets"][0], text, bool(titles))
