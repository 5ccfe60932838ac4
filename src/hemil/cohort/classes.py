"""Which labels are classes, and which of two is the positive one."""

import re
from dataclasses import replace

from hemil.cohort.study import SlideRow
from hemil.errors import HemilError
from hemil.spelling import looks_missing, value_key
from hemil.wording import counted, quoted

_NEGATIVE = {
    *("0", "-", "-1", "-ve", "no", "n", "false", "f", "neg", "negative", "absent", "normal"),
    *("benign", "healthy", "control", "wt", "wild", "wildtype", "unmutated", "low", "mss"),
    *("msil", "stable", "pmmr", "proficient", "hrp", "intact", "free", "alive", "living"),
    *("early", "good", "well", "localized", "localised"),
}
_POSITIVE = {
    *("1", "+", "+ve", "yes", "y", "true", "t", "pos", "positive", "present", "tumor", "tumour"),
    *("cancer", "carcinoma", "malignant", "metastasis", "metastatic", "abnormal", "disease"),
    *("case", "mut", "mutant", "mutated", "mutation", "amplified", "high", "msi", "msih"),
    *("dmmr", "deficient", "hrd", "loss", "recurrence", "relapse", "responder", "dead"),
    *("deceased", "died", "advanced", "late", "poor", "poorly", "recurred", "progressed"),
}
_YAML_WORDS = {"True": ("yes", "on"), "False": ("no", "off")}
_NEGATIONS = {"no", "non", "not", "without"}
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_NUMBER = re.compile(rf"(\d+(?:\.\d+)?)|(?<![a-z])({'|'.join(_ROMAN)})[a-c]?(?![a-z])")


def drop_unknown_labels(rows: list[SlideRow]) -> tuple[list[SlideRow], list[str]]:
    """Empty labels such as `NA`, unless they are one side of the question; also return a note."""
    labels = {row.label for row in rows if row.label}
    unknown = set(filter(looks_missing, labels))
    if not unknown or len(labels - unknown) < 2:
        return rows, []
    note = (
        f"{quoted(sorted(unknown))} as a label counts as empty, which leaves "
        f"{counted(sum(row.label in unknown for row in rows), 'slide')} unlabelled. "
        "If it is a class, give it another name."
    )
    return [replace(row, label=None) if row.label in unknown else row for row in rows], [note]


def _numbers(name: str) -> list[float]:
    return [
        float(digits) if digits else _ROMAN.index(roman) + 1
        for digits, roman in _NUMBER.findall(name)
    ]


def _rank(name: str, other: str) -> tuple[int, list[float], int]:
    """Order two classes by their words, then by their grade or stage, then by `<` and `>`."""
    side = bool(re.search("[>\u2265]", name)) - bool(re.search("[<\u2264]", name))
    return _leaning(name, other), _numbers(name) if _numbers(other) else [], side


def _leaning(name: str, other: str) -> int:
    """Return how positive a class sounds, by the words that the other one lacks."""
    words, others = (set(re.findall(r"^[+-](?:ve|1)$|[^\W_]+|[+-]$", t)) for t in (name, other))
    own = words - others
    joined, other_joined = (re.sub(r"[\W_]", "", text) for text in (name, other))
    if own & _NEGATIONS or joined in [f"{prefix}{other_joined}" for prefix in ("non", "not", "un")]:
        return -2
    if sign := own & {"+", "-"}:
        return 1 if "+" in sign else -1
    own.add(joined)  # `MSI-H` is one word.
    if _numbers(name) and _numbers(other) not in ([], _numbers(name)):
        own -= {"0", "1"}  # The 1 of `grade 1` is no yes.
    return -1 if own & _NEGATIVE else int(bool(own & _POSITIVE))


def choose_positive(classes: list[str], wanted: str | None) -> str | None:
    """Return the class asked for, else the one whose name says so, else the last one."""
    keys = [value_key(name) for name in classes]
    if len(classes) != 2:
        return None
    if wanted is None:
        first, last = keys
        return classes[0] if _rank(first, last) > _rank(last, first) else classes[1]
    wanted = next((key for key in keys if key in _YAML_WORDS.get(wanted, ())), wanted)
    if value_key(wanted) not in keys:
        raise HemilError(
            f"`evaluation.positive` is '{wanted}', but the classes are {quoted(classes)}. "
            "Name one of them, in quotes."
        )
    return classes[keys.index(value_key(wanted))]
