"""A class of the user's own, named as `module:Class`."""

from importlib import import_module

from hemil.config.aggregators import GraphSettings
from hemil.errors import HemilError


class OwnSettings(GraphSettings):
    def network(self) -> type:
        """Nothing but an `Aggregator` is ever called, whatever a model's file names."""
        from hemil.mil.aggregator import Aggregator

        module, _, name = self.kind.partition(":")
        try:
            found = getattr(import_module(module), name, None)
        except ImportError as error:
            raise HemilError(
                f"The aggregator '{self.kind}' cannot be imported ({error}). "
                "Install its module, or add its folder to PYTHONPATH."
            ) from error
        if not (isinstance(found, type) and issubclass(found, Aggregator)):
            raise HemilError(
                f"The aggregator '{self.kind}' must name a subclass of hemil.mil.Aggregator, "
                f"but {module} has no such class called '{name}'."
            )
        return found
