"""What is out of date, and how that work is batched and given devices."""

from hemil.engine.fingerprints import digest
from hemil.engine.plan import Machine, product
from hemil.engine.scheduling import Schedule
from hemil.engine.stage import Cost, Facts, Product, spread
from hemil.engine.stamps import Stamp

__all__ = [
    "Cost",
    "Facts",
    "Machine",
    "Product",
    "Schedule",
    "Stamp",
    "digest",
    "product",
    "spread",
]
