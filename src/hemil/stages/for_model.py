"""Where `hemil predict` departs from a study's stages: in precision, and with `--screen`."""

from collections.abc import Iterator
from dataclasses import replace

from hemil.engine import Facts, Product, Schedule, product
from hemil.screen.record import require_screen
from hemil.stages.common.plan import StudyStage
from hemil.stages.embed_slides import Embedder, EmbedSlides
from hemil.stages.predict_slides import PredictSlides
from hemil.stages.registry import STAGES
from hemil.store import read_prediction, write_prediction

UNTESTED = "screened, which no held-out slide was large enough to test"


class EmbedForModel(EmbedSlides):
    """Nothing is trained on these bags, so any precision that keeps the answers will do."""

    keeps_precision = False


class ScreenSlides(EmbedForModel):
    """With `--screen`, a bag depends on the model."""

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        model = self.plan.keys[product("model", *self.plan.models[0])]
        for bag in super().declare(schedule):
            yield bag._replace(inputs=(*bag.inputs, "screened", model))

    def content(self, encoder: str, slide_id: str) -> None:
        return None

    def embedder(self, encoder: str) -> Embedder:
        from hemil.mil import load_model
        from hemil.screen import load_screen

        model = load_model(self.plan.results.model(encoder, self.plan.models[0].aggregator))
        return load_screen(model, threads=self.threads).embed_slides


class PredictScreened(PredictSlides):
    """Flags what was screened although no held-out slide could show that this is safe."""

    def make(self, target: str, encoder: str, aggregator: str, slide_id: str) -> Facts:
        facts = super().make(target, encoder, aggregator, slide_id)
        (path,) = self.files(self.plan.results, target, encoder, aggregator, slide_id)
        check = require_screen(self.plan.results.model(encoder, aggregator))
        if path.exists() and not check.n_slides:
            prediction = read_prediction(path)
            if prediction.screened is not None and prediction.screened.any():
                write_prediction(path, replace(prediction, flags=[*prediction.flags, UNTESTED]))
        return facts


def stages_for_model(screen: bool) -> dict[str, type[StudyStage]]:
    """Return each rule's stage, as `hemil predict` runs it."""
    own = (ScreenSlides, PredictScreened) if screen else (EmbedForModel,)
    return STAGES | {stage.rule: stage for stage in own}
