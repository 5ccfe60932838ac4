"""An encoder's download. It runs on the login node, so it loads no model."""

from collections.abc import Iterator

from hemil.engine import Cost, Product, Schedule
from hemil.stages.common.weights import WeightsStage


class FetchEncoder(WeightsStage):
    rule = "fetch_encoder"
    minutes = Cost(60)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for encoder in self.plan.config.encoders:
            if encoder.needs_download:
                weights = self.weights(encoder)
                # A build uses up its download.
                is_rebuilt = encoder.needs_build and "build_encoder" in schedule.forced
                yield weights._replace(is_done=False) if is_rebuilt else weights

    def run(self, names: list[str]) -> None:
        for name in self.remaining(names):
            encoder = self.plan.encoder(*self.parts(name))
            encoder.download(*self.places(encoder))
            if not encoder.needs_build:
                if not encoder.pretrains:
                    encoder.fix_precision(self.places(encoder)[1], on_gpu=self.plan.uses_gpus)
                self.finish(name)
