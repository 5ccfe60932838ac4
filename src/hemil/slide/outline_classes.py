"""What the class of an outline means: lesion, other tissue, or something to leave out."""

import re
import unicodedata
from collections.abc import Collection
from enum import Enum, auto

UNCLASSIFIED, EXCLUSION, FRAME = "Unclassified", "Exclusion", "Region*"


class Role(Enum):
    LESION = auto()
    EXCLUDED = auto()
    HEALTHY = auto()
    OTHER_TISSUE = auto()
    FRAME = auto()
    """Marks where to look, and says nothing of what is there."""
    UNGROUPED = auto()
    """ASAP's default."""
    UNNAMED = auto()
    DOUBTFUL = auto()
    """Lesion to some people and not to others."""
    UNKNOWN = auto()


_LESION = r"(tumou?r|tumeur|cancer|carcinoma|lesion|malignant|metastas[ie]s|metastatic)s?"
_FLAW = (
    r"art[ei]facts?|pen|ink|marker|fold(ed|ing|s)?|bubbles?|blur(red|ry)?|out[ _-]?of[ _-]?focus"
    r"|dust|dirt|debris|tears?|scratch(es)?|coverslip|background|glass"
    r"|exclu(sions?|ded?)|ignored?|remove|discard"
)
_FILLER = r"tissue|air|to|mark(ing)?s?|areas?|regions?|edges?|\d+"
_PATTERNS = {
    # In a `mask`, a flaw whose name is not known here would be all that is kept.
    Role.EXCLUDED: rf"_2|(({_FILLER})[ _-]?)?({_FLAW})([ _/-]?({_FLAW}|{_FILLER})){{0,3}}\*?",
    Role.LESION: rf"_0|_1|((invasive|viable|micro|macro)[ _-]?)?{_LESION}"
    r"([ _-]?(areas?|regions?|\d+))?(: (positive|negative|[123]\+))?",
    Role.HEALTHY: rf"(normal|negative|benign|healthy)( tissue)?|no[nt]?[ _-]?{_LESION}",
    Role.OTHER_TISSUE: r"(stroma|immune cells|lymphocytes|fat|adipose|muscle)(: .*)?",
    Role.DOUBTFUL: rf"necrosis|positive|uncertain|suspicious|\**{_LESION}\*+",
    # QuPath leaves a class whose name ends in a star out of its measurements.
    Role.FRAME: r".*\*|tissue",
    Role.UNGROUPED: r"none",
    Role.UNNAMED: r"|unclassified|layer \d+|annotation group \d+",
}


def class_key(name: str) -> str:
    """Return a class's name without case, accents or spare spaces."""
    letters = unicodedata.normalize("NFKD", " ".join(name.casefold().split()))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def role(name: str) -> Role:
    key = class_key(name)
    found = (each for each, pattern in _PATTERNS.items() if re.fullmatch(pattern, key))
    return next(found, Role.UNKNOWN)


def ambiguous_classes(names: Collection[str]) -> list[str]:
    """Return the classes that may or may not be lesion. A class with no rival is the lesion."""
    roles = {name: role(name) for name in sorted(names)}
    unsure = [n for n, its in roles.items() if its in (Role.UNNAMED, Role.UNKNOWN, Role.DOUBTFUL)]
    has_rival = len(set(map(class_key, unsure))) > 1 or Role.LESION in roles.values()
    return unsure if has_rival or Role.DOUBTFUL in roles.values() else []


def lesion_roles(names: Collection[str], lesion_classes: Collection[str]) -> dict[str, Role]:
    """Settle each class as lesion or not: by `lesion_classes`, or without them by its name."""
    chosen = set(map(class_key, lesion_classes))
    undecided = (Role.LESION, Role.UNNAMED, Role.UNKNOWN, Role.DOUBTFUL)

    def settle(name: str) -> Role:
        if class_key(name) in chosen:
            return Role.LESION
        if (its := role(name)) in undecided or (chosen and its is Role.UNGROUPED):
            return Role.OTHER_TISSUE if chosen else Role.LESION
        return its

    return {name: settle(name) for name in names}
