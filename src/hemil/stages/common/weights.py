"""Planning an encoder's first weights, and telling when the user's files behind them change."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from hemil.cohort import Study
from hemil.config import Config, EncoderSettings
from hemil.encode.consent import module_file
from hemil.encode.spec import read_spec
from hemil.engine import Product, Stamp, product
from hemil.errors import HemilError
from hemil.stages.common.plan import StudyPlan, StudyStage
from hemil.stages.common.seen import refuse_leak
from hemil.store import Results


def weights_of(encoder: EncoderSettings) -> str:
    """Name the product: the encoder itself, or what SimSiam starts from."""
    return product("weights" if encoder.pretrains else "encoder", encoder.name)


def _name(file: Path) -> str:
    """Name a file so that its study can be moved."""
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def describe_files(plan: StudyPlan, files: Iterable[Path]) -> dict[str, str]:
    return {_name(file): found for file, found in plan.inputs.of(files).items()}


def _is_current(plan: StudyPlan, encoder: EncoderSettings, stamp: Stamp) -> bool:
    """Whether the user's function, and all that it read, are as they were."""
    if not encoder.is_own:
        return True
    recorded = stamp.facts.get("files", {})
    files = {module_file(encoder.kind), *(Path(name).absolute() for name in recorded)}
    found = describe_files(plan, filter(Path.is_file, files))
    plan.inputs.save()
    return found == recorded


def check_source(plan: StudyPlan, encoder: EncoderSettings) -> None:
    if encoder.folder and not encoder.folder.exists():
        raise HemilError(
            f"Encoder '{encoder.name}' names the folder {encoder.folder}, which is not there."
        )
    if encoder.is_own:
        module_file(encoder.kind)
    if encoder.is_saved and (folder := encoder.folder):
        if folder.resolve().is_relative_to(plan.results.root.resolve()):
            raise HemilError(
                f"Encoder '{encoder.name}' names {folder}, which this study may write over. "
                "Name another study's encoder, or use the entry that made this one."
            )
        read_spec(folder)
        refuse_leak(plan, encoder, folder)


def source_problems(config: Config, study: Study) -> list[str]:
    """Say why a run would refuse the user's own or saved encoders."""
    plan, problems = StudyPlan(run="", root=config.results, config=config, study=study), []
    for encoder in config.encoders:
        try:
            check_source(plan, encoder)
        except HemilError as error:
            problems.append(str(error))
    return problems


class WeightsStage(StudyStage):
    """Downloading and building are two jobs on one product."""

    kind, wildcards = "encoder", ("encoder",)

    def weights(self, encoder: EncoderSettings) -> Product:
        plan, folder = self.plan, encoder.folder
        check_source(plan, encoder)
        source = plan.inputs.of([folder], sampled=[folder])[folder] if folder else None
        plan.inputs.save()
        seed = plan.config.evaluation.seed if encoder.pretrains else None
        inputs, keep = (encoder.source_key(), source, seed), partial(_is_current, plan, encoder)
        return Product(weights_of(encoder), inputs, batch=encoder.name, keep=keep)

    @staticmethod
    def files(results: Results, encoder: str) -> list[Path]:
        return [results.encoder(encoder)]

    def places(self, encoder: EncoderSettings) -> tuple[Path, Path]:
        """Return where the download waits, and where the first weights go."""
        plan, name = self.plan, encoder.name
        first = plan.workspace(weights_of(encoder)) if encoder.pretrains else None
        return plan.workspace(product("download", name)), first or plan.results.encoder(name)
