"""A figure with its interval, and how it is written."""

import math
from dataclasses import dataclass, replace
from typing import Self

from hemil.store import Row
from hemil.wording import decimals, significant


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` bound its 95% interval. They and `p` are NaN where there are none."""

    value: float
    low: float
    high: float
    p: float = math.nan
    in_unit: bool = False
    """Whether it is in the target's own unit, and so of any size."""

    @classmethod
    def of(cls, row: Row, *columns: str, in_unit: bool = False) -> Self:
        """Read the value, the two bounds and the p-value from these columns."""
        value, low, high, p = (float(row.get(column) or "nan") for column in columns)
        return cls(value, low, high, p, in_unit)

    def __neg__(self) -> Self:
        return replace(self, value=-self.value, low=-self.high, high=-self.low)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low + self.high)

    def _written(self, number: float) -> str:
        if math.isinf(number):
            return "\N{INFINITY}"
        return significant(number) if self.in_unit or abs(number) >= 10 else decimals(number)

    @property
    def figure(self) -> str:
        return self._written(self.value)

    @property
    def interval(self) -> str:
        if not self.has_interval:
            return "no interval"
        return f"{self._written(self.low)} to {self._written(self.high)}"

    @property
    def p_value(self) -> str | None:
        return None if math.isnan(self.p) else "< 0.001" if self.p < 0.001 else decimals(self.p)

    def __str__(self) -> str:
        return f"{self.figure} ({self.interval})"
