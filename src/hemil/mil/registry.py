"""From settings to an aggregator."""

from importlib import import_module

from hemil.config.aggregators import KINDS, AggregatorSettings
from hemil.errors import HemilError
from hemil.mil.aggregators.base import Aggregator


def aggregator_class(kind: str) -> type[Aggregator]:
    """Return the class that a kind names. Nothing but an `Aggregator` is ever called."""
    source = f"hemil.mil.aggregators.{KINDS[kind].source}" if kind in KINDS else kind
    module, _, name = source.partition(":")
    try:
        found = getattr(import_module(module), name, None)
    except ImportError as error:
        raise HemilError(
            f"The aggregator '{kind}' cannot be imported ({error}). "
            "Install its module, or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Aggregator)):
        raise HemilError(
            f"The aggregator '{kind}' must name a subclass of hemil.mil.Aggregator, "
            f"but {module} has no such class called '{name}'."
        )
    return found


def build_aggregator(settings: AggregatorSettings, n_features: int, n_classes: int) -> Aggregator:
    cls = aggregator_class(settings.kind)
    try:
        return cls(n_features, n_classes, **cls.options_from(settings))
    except (TypeError, ValueError, RuntimeError) as error:
        raise HemilError(
            f"The aggregator '{settings.name}' cannot be built with the options "
            f"{settings.options} ({error}). Correct its `options` in the config."
        ) from error
