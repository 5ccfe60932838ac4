"""The errors that hemil raises on purpose. Each says what is wrong, where, and what to do."""

from hemil.wording import counted


class HemilError(Exception):
    """A problem that the user can fix. It is shown without a traceback."""


class UnusableSlide(HemilError):
    """A fault in one slide's own content: the slide is excluded and the others go on.

    Faults of the machine (memory, disk, a lost mount) are never reported as this.
    """


def refuse(problems: list[str], where: str = "the sheets") -> None:
    """Raise one error that lists all the problems, if there are any."""
    if problems:
        title = f"Fix {counted(len(problems), 'problem')} in {where}:"
        raise HemilError("\n  ".join([title, *problems]))
