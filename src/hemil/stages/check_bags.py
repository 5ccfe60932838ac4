"""What must hold of an encoder's bags before any of them is trained on."""

from collections.abc import Iterator

from hemil.engine import Machine, Product, Schedule, product
from hemil.stages.common.mixtures import feature_fingerprint, feature_source, tile_side
from hemil.stages.common.plan import StudyStage
from hemil.stages.list_slides import LISTED, refuse_many_exclusions


class CheckBags(StudyStage):
    rule, kind, wildcards, is_summary = "check_bags", "checked", ("encoder",), True

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan = self.plan
        for encoder in plan.config.encoders:
            bags = [plan.keys[product("bag", encoder.name, slide_id)] for slide_id in plan.slides]
            yield Product(self.name(encoder.name), (plan.config.max_excluded, bags), [LISTED])

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return 1

    def make(self, encoder: str) -> None:
        refuse_many_exclusions(self.plan)
        # Of all slides: a test cohort that does not fit should not wait for training to say so.
        feature_source(self.plan, encoder, self.plan.slides)
        feature_fingerprint(self.plan, encoder, self.plan.slides)
        tile_side(self.plan, encoder, self.plan.slides)
