"""What the two stages share that make bags."""

from dataclasses import replace
from pathlib import Path

from hemil.engine import Facts
from hemil.errors import UnusableSlide
from hemil.stages.common.plan import StudyStage
from hemil.store import Bag, Results, remove, write_bag


class BagStage(StudyStage):
    kind, wildcards, unit = "bag", ("encoder", "slide_id"), "slides"

    @staticmethod
    def files(results: Results, encoder: str, slide_id: str) -> list[Path]:
        return [results.bag(encoder, slide_id)]

    def store(self, encoder: str, slide_id: str, bag: Bag | UnusableSlide) -> Facts:
        path = self.plan.results.bag(encoder, slide_id)
        if isinstance(bag, UnusableSlide):
            remove(path)
            return {"excluded": str(bag)}
        write_bag(path, replace(bag, encoder=encoder))
        facts = {"n_tiles": len(bag.features), "mpp": bag.mpp, "source": bag.encoder}
        facts |= {"fingerprint": bag.fingerprint} if bag.fingerprint else {}
        return {**facts, "step": bag.step, "tile_um": bag.tile_um, **bag.flaws}
