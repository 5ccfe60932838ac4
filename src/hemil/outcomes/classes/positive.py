"""Which of two classes is the positive one."""

import re
from collections.abc import Iterable

from hemil.errors import HemilError
from hemil.spelling import label_key, value_key
from hemil.wording import quoted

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


def find_class(wanted: str, classes: Iterable[str]) -> str | None:
    """Return the class that the config names, where YAML may have made `True` of `yes`."""
    keys = {label_key(name): name for name in classes}
    return next(
        filter(None, map(keys.get, [label_key(wanted), *_YAML_WORDS.get(wanted, ())])), None
    )


def choose_positive(classes: list[str], wanted: str | None) -> str | None:
    """Return the class asked for, else the one whose name says so, else the last one."""
    if len(classes) != 2:
        return None
    if wanted is None:
        first, last = map(value_key, classes)
        return classes[0] if _rank(first, last) > _rank(last, first) else classes[1]
    if (positive := find_class(wanted, classes)) is None:
        raise HemilError(
            f"`positive` is '{wanted}', but the classes are {quoted(classes)}. "
            "Name one of them, in quotes."
        )
    return positive
