"""An encoder's folder, from its download or from the user's files."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from hemil.engine import Cost, Facts, Product, Schedule
from hemil.stages.common.seen import note_seen, read_seen, refuse_leak
from hemil.stages.common.weights import WeightsStage, describe_files
from hemil.store import remove


class BuildEncoder(WeightsStage):
    rule = "build_encoder"
    memory_mb, minutes = Cost(16_000), Cost(30)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for encoder in self.plan.config.encoders:
            if encoder.reads_slides and encoder.needs_build:
                weights = self.weights(encoder)
                yield weights._replace(after=[weights.name] * encoder.needs_download)

    def make(self, name: str) -> Facts:
        from hemil.encode.watch import files_read

        plan, encoder = self.plan, self.plan.encoder(name)
        downloaded, folder = self.places(encoder)
        with files_read(encoder.kind) if encoder.is_own else nullcontext(list[Path]()) as files:
            encoder.build(downloaded, folder, plan.config.evaluation.seed)
        if not encoder.pretrains:
            encoder.fix_precision(folder, on_gpu=plan.uses_gpus)
        if encoder.is_saved and encoder.folder and (seen := read_seen(encoder.folder)):
            note_seen(folder, seen)
            # The other study may have trained it again since this run was planned.
            refuse_leak(plan, encoder, folder)
        ours = (plan.results.state.absolute(), folder.absolute())
        files = [file for file in files if not any(map(file.is_relative_to, ours))]
        return {"files": describe_files(plan, files)}

    def finish(self, name: str, facts: Facts | None = None) -> None:
        super().finish(name, facts)
        remove(self.places(self.plan.encoder(*self.parts(name)))[0])
