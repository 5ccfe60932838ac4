"""Planning an encoder's first weights, and telling when the user's files behind them change."""

from collections.abc import Iterable
from pathlib import Path

from hemil.cohort import Study
from hemil.config import Config, EncoderSettings
from hemil.encode.consent import module_file
from hemil.encode.spec import read_spec
from hemil.engine.plan import Plan, product
from hemil.engine.scheduling import Schedule
from hemil.engine.stamps import Stamp
from hemil.errors import HemilError
from hemil.stages.common.seen import refuse_leak


def weights_of(encoder: EncoderSettings) -> str:
    """Name the product: the encoder itself, or what SimSiam starts from."""
    return product("weights" if encoder.pretrains else "encoder", encoder.name)


def _name(file: Path) -> str:
    """Name a file so that its study can be moved."""
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def describe_files(plan: Plan, files: Iterable[Path]) -> dict[str, str]:
    return {_name(file): found for file, found in plan.inputs.of(files).items()}


def _is_current(plan: Plan, encoder: EncoderSettings, stamp: Stamp) -> bool:
    """Whether the user's function, and all that it read, are as they were."""
    if not encoder.is_own:
        return True
    recorded = stamp.facts.get("files", {})
    files = {module_file(encoder.kind), *(Path(name).absolute() for name in recorded)}
    found = describe_files(plan, filter(Path.is_file, files))
    plan.inputs.save()
    return found == recorded


def _check_source(plan: Plan, encoder: EncoderSettings) -> None:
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
    plan, problems = Plan("", config, study), []
    for encoder in config.encoders:
        try:
            _check_source(plan, encoder)
        except HemilError as error:
            problems.append(str(error))
    return problems


def plan_weights(schedule: Schedule, encoder: EncoderSettings, source_print: str | None) -> str:
    """Plan the download, on the submitting machine, and the build; return the product's name."""
    plan, weights = schedule.plan, weights_of(encoder)
    _check_source(plan, encoder)
    seed = plan.config.evaluation.seed if encoder.pretrains else None
    inputs = (encoder.source_key(), source_print, seed)
    if schedule.is_due(weights, *inputs, keep=lambda stamp: _is_current(plan, encoder, stamp)):
        rules = ["fetch_encoder"] if encoder.needs_download else []
        rules += ["build_encoder"] if encoder.needs_build else []
        for rule in rules:
            schedule.add(rule, encoder.name, makes=[weights], uses=[weights], encoder=encoder.name)
    return weights
