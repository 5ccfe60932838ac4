"""These have moved. This module goes when nothing imports it."""

from hemil.errors import refuse
from hemil.spelling import name_key
from hemil.wording import counted, quoted, some

__all__ = ["counted", "name_key", "quoted", "refuse", "some"]
