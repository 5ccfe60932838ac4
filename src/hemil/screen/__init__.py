"""`hemil predict --screen`: embedding only the tiles that matter to a model.

A light network estimates every tile's features (`light`). The model ranks the tiles by these
estimates, and the encoder replaces those that it attends to (`selection`). What that does to the
calls is measured on the study's held-out slides (`check`).
"""

from typing import TYPE_CHECKING

from hemil.lazy import lazy_names

if TYPE_CHECKING:
    from hemil.screen.check import fit_screens
    from hemil.screen.record import ScreenCheck, read_check
    from hemil.screen.selection import Screen, load_screen

__all__ = ["Screen", "ScreenCheck", "fit_screens", "load_screen", "read_check"]

__getattr__ = lazy_names(
    __name__,
    check=["fit_screens"],
    record=["ScreenCheck", "read_check"],
    selection=["Screen", "load_screen"],
)
