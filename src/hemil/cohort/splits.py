"""Give each slide its split and fold: the sheet's, else the one drawn earlier, else a new draw."""

from collections import Counter
from dataclasses import dataclass, field, replace

from hemil.cohort.deal import Group, deal, deal_folds, folds_are_whole, patient_groups, site_groups
from hemil.cohort.draws import Draws
from hemil.cohort.sheets import describe_sides, group_rows
from hemil.cohort.study import SlideRow, Split
from hemil.config import EvaluationSettings
from hemil.errors import refuse
from hemil.wording import counted, quoted, some

REDRAWN = (
    "Some test patients were training patients before `test_draw`, `test_fraction` or `group_by` "
    "changed. Settings that were chosen on the earlier results flatter this test."
)


@dataclass
class Splitter:
    """Splits a study, and adds what it draws to what was drawn before."""

    draws: Draws
    notes: list[str] = field(default_factory=list)

    @property
    def settings(self) -> EvaluationSettings:
        return self.draws.settings

    def assign(self, rows: list[SlideRow]) -> tuple[list[SlideRow], int]:
        """Return the rows with their splits and folds, and the number of folds."""
        marks = {row.group_id: row.split for row in rows if row.split}
        labelled = [row for row in rows if row.label is not None]
        if not labelled:
            drawn = {
                name: self.draws.recall(self.draws.is_test, slides)
                for name, slides in group_rows(rows, lambda row: row.group_id).items()
            }
            tested = [name for name, sides in drawn.items() if True in sides and name not in marks]
            marks.update(dict.fromkeys(tested, "test"))
            return [replace(row, split=marks.get(row.group_id, "train")) for row in rows], 0

        groups = self._groups(labelled, marks)
        splits = self._splits(groups, marks)
        if "val" in splits.values():
            n_folds, folds = 1, {name: 0 for name, split in splits.items() if split == "val"}
        else:
            n_folds = self.settings.folds
            folds = self._folds([group for group in groups if splits[group.name] == "train"])
        group_of = {slide.slide_id: group.name for group in groups for slide in group.slides}
        return [
            replace(row, split=splits[name], fold=folds.get(name))
            if (name := group_of.get(row.slide_id)) is not None
            else replace(row, split="unlabelled")
            for row in rows
        ], n_folds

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
            marked = [replace(slide, split=marks.get(slide.group_id)) for slide in group.slides]
            if len({slide.split for slide in marked} - {None}) > 1:
                problems.append(
                    f"Site {quoted(sorted({str(slide.site) for slide in marked}))} is in "
                    f"{describe_sides(marked)}. Give all slides of a site the same split, "
                    "or set `group_by: patient`."
                )
        refuse(problems)
        return groups

    def _splits(self, groups: list[Group], marks: dict[str, Split]) -> dict[str, Split]:
        splits = {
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
        fraction = self.settings.test_fraction
        strata = {group.name: [group.by_cohort_and_class] for group in drawn}
        kept = {name: part for name, part in kept.items() if part != self.draws.released}
        number = self.settings.test_draw
        seed = f"test/{self.settings.seed}" + (f"/{number}" if number else "")
        parts = deal(strata, [1 - fraction, fraction], kept, seed)
        splits |= {name: "test" if part else "train" for name, part in parts.items()}
        moved = [s for g in groups for s in self.draws.moved(g.slides, splits[g.name] == "test")]
        for group in drawn:
            self.draws.remember(self.draws.is_test, group.slides, bool(parts[group.name]))
        if moved:
            self.notes.append(
                f"{counted(len(moved), 'slide')} changed between training and test, by the split, "
                f"patient or site that the sheets now give ({quoted(s.slide_id for s in moved)})."
            )
        if self.draws.redrawn and any(parts.values()):
            self.notes.append(REDRAWN)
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
                self.notes.append(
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

    def _folds(self, training: list[Group]) -> dict[str, int]:
        n_folds, seed = self.settings.folds, self.settings.seed
        kept = {
            group.name: min(earlier)
            for group in training
            if (earlier := self.draws.recall(self.draws.folds, group.slides))
        }
        folds = deal_folds(training, n_folds, kept, seed)
        if kept and not folds_are_whole(training, folds, n_folds):
            fresh = deal_folds(training, n_folds, {}, seed)
            if folds_are_whole(training, fresh, n_folds):
                folds = fresh
                self.notes.append(
                    "With the present labels, the earlier folds left one fold without a class, "
                    "so the folds were drawn anew. The test patients are the same."
                )
        for group in training:
            self.draws.remember(self.draws.folds, group.slides, folds[group.name])
        return folds
