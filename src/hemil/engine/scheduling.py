"""Which products are out of date, and the jobs that make them.

Snakemake cannot decide this from file times: a job makes many products, and a moved input is the
same input. So each product gets a key, hashed from its settings and its inputs' content, and only
products without a matching stamp get a job.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from hemil.engine.plan import Job, Plan
from hemil.engine.stage import Product, Stage
from hemil.engine.stamps import Stamp


class Schedule:
    """Adds keys and jobs to a plan, and remembers which job makes which product.

    `forced` names rules and products to redo. A `whole` schedule also has `finished` jobs, which
    stand for what is up to date, so that the DAG can be drawn or cut anywhere.
    """

    def __init__(self, plan: Plan, forced: Collection[str] = (), whole: bool = False) -> None:
        self.plan, self.forced, self.whole = plan, forced, whole
        self.declared: dict[type[Stage[Any]], list[str]] = {}
        self.stamps: dict[str, Stamp] = {}
        """Of the products that are up to date."""
        self.makers: dict[str, str] = {}
        """The receipt of the last job that makes each of the others."""
        self.finished: dict[str, Job] = {}
        self.holders: dict[str, str] = {}
        """Like `makers`, for the finished jobs."""
        self._needs: dict[str, list[str]] = defaultdict(list)
        self._full_jobs: dict[str, Job] = {}
        self._input_bytes = cache(plan.input_bytes)
        self._is_new = not plan.stamps.folder.exists()

    def add(self, stage: Stage[Any]) -> None:
        """Plan a stage, after all those that it reads from."""
        batches: dict[tuple[bool, str], list[Product]] = defaultdict(list)
        names = []
        for declared in stage.declare(self):
            names.append(declared.name)
            batches[self._is_due(stage, declared), declared.batch].append(declared)
        self.declared[type(stage)] = names
        for (is_due, batch), products in batches.items():
            if is_due:
                self._add_jobs(stage, batch, products)
            elif self.whole:
                self._add_finished(stage, batch, products)

    def identity(self, name: str) -> str:
        """Tell apart two makings of a product whose key does not fix its bytes.

        Weights that are trained or downloaded anew may differ, so all that used them is redone.
        """
        stamp = self.stamps.get(name)
        return f"{self.plan.keys[name]} {stamp.run if stamp else self.plan.run}"

    def narrow(self, wanted: Iterable[str]) -> None:
        """Leave in the jobs only these products and what they need."""
        needed, queue = set(), list(wanted)
        while queue:
            if (name := queue.pop()) in self.makers and name not in needed:
                needed.add(name)
                queue += self._needs[name]
        self._full_jobs = self._full_jobs or dict(self.plan.jobs)
        for receipt, job in self._full_jobs.items():
            products = [name for name in job.products if name in needed]
            self.plan.jobs[receipt] = replace(job, products=products)

    def _is_due(self, stage: Stage[Any], declared: Product) -> bool:
        plan, name = self.plan, declared.name
        plan.keys[name] = stage.key(declared)
        if self.forced and (
            stage.rule in self.forced
            or name in self.forced
            or not plan.forced.isdisjoint(declared.uses)
        ):
            plan.forced.add(name)
        stamp = None if self._is_new else plan.made(name)
        is_done = self._holds(declared, stamp) if declared.is_done is None else declared.is_done
        follows = stage.is_summary and not self.makers.keys().isdisjoint(declared.uses)
        if is_done and not follows and name not in plan.forced:
            if stamp:
                self.stamps[name] = stamp
            return False
        if stamp:
            plan.revoked.add(name)
        return True

    def _holds(self, declared: Product, stamp: Stamp | None) -> bool:
        """A product made `without` an excluded one holds only while that stays excluded."""
        if stamp is None or (declared.keep and not declared.keep(stamp)):
            return False
        left_out = map(self.stamps.get, stamp.facts.get("without", []))
        return all(other and other.excluded for other in left_out)

    def _add_jobs(self, stage: Stage[Any], batch: str, products: list[Product]) -> None:
        plan, n_products = self.plan, len(products)
        n_jobs = min(n_products, stage.n_jobs(n_products, plan.machine))
        is_sized = stage.memory_mb.per_gb or stage.minutes.per_gb
        for number in range(n_jobs):
            share = products[n_products * number // n_jobs : n_products * (number + 1) // n_jobs]
            used = {name for each in share for name in (*each.uses, *each.after)}
            needs = {self.makers[name] for name in used if name in self.makers} or {plan.start}
            needs |= {self.holders[name] for name in used if name in self.holders}
            items = [item for each in share for item in each.items]
            name = "/".join(filter(None, [batch, str(number) * (n_jobs > 1)])) or "all"
            receipt, names = plan.receipt(stage.rule, name), [each.name for each in share]
            size = sum(map(self._input_bytes, items)) if is_sized else 0
            needs.discard(receipt)
            plan.jobs[receipt] = Job(stage.rule, name, names, sorted(needs), len(items), size >> 20)
            for each in share:
                self.makers[each.name] = receipt
                self._needs[each.name] += (*each.uses, *each.after)

    def _add_finished(self, stage: Stage[Any], batch: str, products: list[Product]) -> None:
        used = {name for each in products for name in (*each.uses, *each.after)}
        needs = sorted({self.holders[name] for name in used if name in self.holders})
        name, names = f"{batch or 'all'}/up-to-date", [each.name for each in products]
        receipt = self.plan.receipt(stage.rule, name)
        self.finished[receipt] = Job(stage.rule, name, names, needs)
        self.holders.update(dict.fromkeys(names, receipt))
