"""Give each slide its split and fold: the sheet's, else the one drawn earlier, else a new draw."""

from collections import Counter
from dataclasses import dataclass, field

from hemil.cohort.draws import Draws
from hemil.cohort.sheets import describe_sides, group_rows
from hemil.cohort.stratify import (
    Group,
    Readers,
    draw_folds,
    draw_test,
    folds_serve,
    patient_groups,
    site_groups,
)
from hemil.cohort.study import SlideRow, Split
from hemil.config import EvaluationSettings
from hemil.errors import refuse
from hemil.warning import StudyWarning
from hemil.wording import counted, quoted, some

MAX_FOLDS = 20
REDRAWN = StudyWarning(
    "The test patients were changed",
    "Some test patients were training patients before `test_draw`, `test_fraction` or `group_by` "
    "changed. If settings were chosen on the earlier results, this test is optimistic.",
    serious=True,
)


def given_folds(rows: list[SlideRow]) -> list[int]:
    """Return the numbers in the sheets' `fold` column, in order."""
    given = sorted({row.fold for row in rows if row.fold is not None})
    if given and not 2 <= len(given) <= MAX_FOLDS:
        refuse(
            [
                f"The column `fold` names {counted(len(given), 'fold')}, and needs 2 to "
                f"{MAX_FOLDS}. For one validation set, write `val` in `split`. Or rename `fold`."
            ]
        )
    if given and (val := next((row for row in rows if row.split == "val"), None)):
        refuse(
            [
                f"{val.place}: `val` rows make one validation set, but the column `fold` asks for "
                "cross-validation. Change `val` to `train`, or rename `fold`."
            ]
        )
    return given


@dataclass
class Splitter:
    """Splits a study, and adds what it draws to what was drawn before."""

    draws: Draws
    readers: Readers
    warnings: list[StudyWarning] = field(default_factory=list)
    way_out: str = "Lower `evaluation.folds`; with `group_by: site`, add sites."
    """What to do if a fold cannot serve a target."""

    @property
    def is_shared(self) -> bool:
        """Whether this is the split of `targets`, which a target added later must find as it is."""
        return "" not in self.readers

    @property
    def settings(self) -> EvaluationSettings:
        return self.draws.settings

    def assign(self, rows: list[SlideRow]) -> tuple[list[SlideRow], int]:
        """Return the rows with their splits and folds, and the number of folds."""
        marks = {row.group_id: row.split for row in rows if row.split}
        labelled = self._taking_part(rows)
        if not labelled:
            drawn = {
                name: self.draws.recall(self.draws.is_test, slides)
                for name, slides in group_rows(rows, lambda row: row.group_id).items()
            }
            tested = [name for name, sides in drawn.items() if True in sides and name not in marks]
            marks.update(dict.fromkeys(tested, "test"))
            return [row.but(split=marks.get(row.group_id, "train")) for row in rows], 0

        groups = self._groups(labelled, marks)
        fixed = self._fixed_folds(groups, marks, given_folds(rows))
        splits = self._splits(groups, marks, fixed)
        if "val" in splits.values():
            n_folds, folds = 1, {name: 0 for name, split in splits.items() if split == "val"}
        else:
            n_folds = self.settings.folds
            folds = self._folds([g for g in groups if splits[g.name] == "train"], fixed)
        group_of = {slide.slide_id: group.name for group in groups for slide in group.slides}
        return [
            row.but(split=splits[name], fold=folds.get(name))
            if (name := group_of.get(row.slide_id)) is not None
            else row.but(split="unlabelled", fold=None)
            for row in rows
        ], n_folds

    def _taking_part(self, rows: list[SlideRow]) -> list[SlideRow]:
        """Return the rows that get a split.

        With `targets`, so do the rows with no outcome that were there at the first draw. A later
        target may label them, and would otherwise change the slides that the encoder learns from.
        """
        labelled = {slide_id for reader in self.readers.values() for slide_id in reader.outcomes}
        if not self.is_shared or not labelled:
            return [row for row in rows if row.slide_id in labelled]
        known = self.draws.is_test.keys() | self.draws.folds.keys()
        cohorts = {row.cohort for row in rows if row.slide_id in labelled}
        undrawn = set() if known else cohorts - {row.cohort for row in rows if row.split}

        def waits(row: SlideRow) -> bool:
            is_placed = row.split or row.fold is not None or f"slide/{row.slide_id}" in known
            can_group = row.site or self.settings.group_by == "patient"
            return bool(can_group and (is_placed or row.cohort in undrawn))

        return [row for row in rows if row.slide_id in labelled or waits(row)]

    def _fixed_folds(
        self, groups: list[Group], marks: dict[str, Split], given: list[int]
    ) -> dict[str, int]:
        """Return the fold, counted from 0, of each group to which the sheets give one."""
        fixed, problems = {}, []
        for group in groups if given else ():
            folds = sorted({slide.fold for slide in group.slides if slide.fold is not None})
            is_test = any(marks.get(slide.group_id) == "test" for slide in group.slides)
            if folds:
                fixed[group.name] = given.index(folds[0])
            if len(folds) + is_test > 1:
                problems.append(
                    f"Slides of one {self.settings.group_by} are in {'test and ' * is_test}"
                    f"{describe_sides(group.slides, 'fold')}. Give them the same fold, or none."
                )
        refuse(problems)
        if given and given != list(range(len(given))):
            self._note(f"The sheets' folds {some(map(str, given))} count from 0 in the results.")
        return fixed

    def _note(self, text: str) -> None:
        self.warnings.append(StudyWarning("About the splits", text))

    def _groups(self, labelled: list[SlideRow], marks: dict[str, Split]) -> list[Group]:
        if self.settings.group_by == "patient":
            return patient_groups(labelled)
        refuse(
            [
                f"{row.place}: there is no site, and `group_by: site` needs one. Fill in `site`."
                for row in labelled
                if row.site is None
            ]
        )
        groups = site_groups(labelled)
        problems = []
        for group in groups:
            marked = [slide.but(split=marks.get(slide.group_id)) for slide in group.slides]
            if len({slide.split for slide in marked} - {None}) > 1:
                problems.append(
                    f"Site {quoted(sorted({str(slide.site) for slide in marked}))} is in "
                    f"{describe_sides(marked)}. Give all slides of a site the same split, "
                    "or set `group_by: patient`."
                )
        refuse(problems)
        return groups

    def _splits(
        self, groups: list[Group], marks: dict[str, Split], fixed: dict[str, int]
    ) -> dict[str, Split]:
        splits: dict[str, Split] = dict.fromkeys(fixed, "train")
        splits |= {
            group.name: marks[slide.group_id]
            for group in groups
            for slide in group.slides
            if slide.group_id in marks
        }
        # Where patients or sites have been joined, what was trained on never becomes a test.
        kept = {
            group.name: int(all(earlier))
            for group in groups
            if (earlier := self.draws.recall(self.draws.is_test, group.slides))
        }
        left = [g for g in groups if g.name not in splits and g.name not in kept]
        splits |= dict.fromkeys(self._left_for_training(groups, left), "train")

        drawn = [group for group in groups if group.name not in splits]
        kept = {name: part for name, part in kept.items() if part != self.draws.released}
        number = self.settings.test_draw
        seed = f"test/{self.settings.seed}" + (f"/{number}" if number else "")
        parts = draw_test(drawn, self.readers, self.settings.test_fraction, kept, seed)
        splits |= {name: "test" if part else "train" for name, part in parts.items()}
        moved = [s for g in groups for s in self.draws.moved(g.slides, splits[g.name] == "test")]
        for group in drawn:
            self.draws.remember(self.draws.is_test, group.slides, bool(parts[group.name]))
        if moved:
            self._note(
                f"{counted(len(moved), 'slide')} changed between training and test, by the split, "
                f"fold, patient or site that the sheets now give "
                f"({quoted(slide.slide_id for slide in moved)})."
            )
        if len(fixed) > len(drawn) and any(parts.values()):
            self._note(
                "The test split is drawn only from the rows with an empty `fold`. "
                "For cross-validation alone, set `evaluation: {test_fraction: 0}`."
            )
        if self.draws.redrawn and any(parts.values()):
            self.warnings.append(REDRAWN)
        return splits

    def _left_for_training(self, groups: list[Group], left: list[Group]) -> list[str]:
        """Return the groups left blank in a cohort that marks only the few it holds out."""
        group_of = {slide.slide_id: group.name for group in left for slide in group.slides}
        names, problems = [], []
        cohorts = group_rows((s for group in groups for s in group.slides), lambda s: s.cohort)
        for cohort, slides in sorted(cohorts.items()):
            marked = Counter(slide.split for slide in slides if slide.split)
            blank = [slide for slide in slides if slide.slide_id in group_of]
            if not marked or not blank:
                continue
            if "train" not in marked and len(blank) > marked.total():
                names += [group_of[slide.slide_id] for slide in blank]
                self._note(
                    f"Cohort '{cohort}' marks only {some(sorted(marked))} rows, so its "
                    f"{counted(len(blank), 'row')} with an empty `split` are trained on."
                )
            else:
                problems += [
                    f"{slide.place}: `split` is empty, but other rows of cohort '{cohort}' have "
                    "one. Fill in train, val or test; or give such rows a `cohort` of their own, "
                    "which hemil then splits."
                    for slide in blank
                ]
        refuse(problems)
        return names

    def _folds(self, training: list[Group], fixed: dict[str, int]) -> dict[str, int]:
        n_folds, seed = self.settings.folds, self.settings.seed
        kept = {
            group.name: min(earlier)
            for group in training
            if (earlier := self.draws.recall(self.draws.folds, group.slides))
        }
        folds = draw_folds(training, self.readers, n_folds, kept | fixed, seed)
        if fixed:
            self.way_out = "Change the sheets' `fold` column, or rename it to have folds drawn."
        elif kept and self.is_shared:
            self.way_out = (
                "The study keeps the folds that it drew earlier. Remove this target; or change "
                "`evaluation.seed`, which draws new folds for all targets and trains every model "
                "again. The test patients stay."
            )
        elif kept and not folds_serve(training, self.readers, folds, n_folds):
            fresh = draw_folds(training, self.readers, n_folds, {}, seed)
            if folds_serve(training, self.readers, fresh, n_folds):
                folds = fresh
                self._note(
                    "With the present labels, the earlier folds left one fold without a class, "
                    "so the folds were drawn anew. The test patients are the same."
                )
        for group in training:
            self.draws.remember(self.draws.folds, group.slides, folds[group.name])
        return folds
