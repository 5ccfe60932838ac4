"""What tiling, stain fitting and embedding found out about a study's slides."""

from collections.abc import Collection
from functools import cached_property
from itertools import islice

from hemil.cohort.study import Study
from hemil.slide import SlideRecord, read_record
from hemil.store import Results, read_bag, read_json, read_table

FLAWED = 0.1
"""Share of blurred or of inked tiles from which a slide is pointed out."""
N_BAGS_SAMPLED = 20


class Quality:
    def __init__(self, study: Study, results: Results, predicted: Collection[str] = ()) -> None:
        self.study, self.results = study, results
        self._rows = read_table(results.study_root / "slides.tsv")
        self.excluded = {
            row["slide_id"]: row["reason"]
            for row in self._rows
            if row["status"] == "excluded" and row["slide_id"] not in predicted
        }
        """With their reasons. A slide that only another model's encoder lost is not among them."""
        self.used = [slide for slide in study.slides if slide.slide_id not in self.excluded]

    @cached_property
    def flawed(self) -> dict[str, str]:
        """The slides in use that have many blurred or inked tiles, the worst first."""
        found = []
        for row in self._rows:
            shares = {flaw: float(row.get(flaw) or 0) for flaw in ("blurred", "inked")}
            said = [f"{share:.0%} {flaw}" for flaw, share in shares.items() if share >= FLAWED]
            if said and row["slide_id"] not in self.excluded:
                found.append((-max(shares.values()), row["slide_id"], ", ".join(said)))
        return {slide_id: said for _, slide_id, said in sorted(found)}

    @cached_property
    def records(self) -> dict[str, SlideRecord]:
        """What tiling found, for the rows that have a slide."""
        paths = {s.slide_id: self.results.record(s.slide_id) for s in self.study.slides if s.path}
        return {slide_id: read_record(path) for slide_id, path in paths.items() if path.exists()}

    @cached_property
    def stain_fallbacks(self) -> dict[str, str]:
        """Why each slide that was given standard stain colours has none of its own."""
        paths = {s.slide_id: self.results.stains(s.slide_id) for s in self.used if s.path}
        fits = {slide_id: read_json(path) for slide_id, path in paths.items() if path.exists()}
        return {slide_id: fit["fallback"] for slide_id, fit in fits.items() if fit["fallback"]}

    def has_slide_vectors(self, encoder: str) -> bool:
        """Whether an encoder's bags are each one row that stands for a whole slide."""
        paths = (self.results.bag(encoder, row.slide_id) for row in self.used if row.features)
        bags = (read_bag(path) for path in paths if path.is_dir())
        sample = (len(bag.features) == 1 and bag.coords is None for bag in bags)
        return next(sample, False) and all(islice(sample, N_BAGS_SAMPLED))

    def n_unplaced(self, encoder: str) -> int:
        """Count an encoder's bags that have no coordinates, without reading their features."""
        bags = (self.results.bag(encoder, row.slide_id) for row in self.used if row.features)
        return sum(bag.is_dir() and not (bag / "coords").is_dir() for bag in bags)
