"""Give each slide its split and fold: the sheet's, else the one drawn earlier, else a new draw."""

from collections import Counter
from dataclasses import dataclass, field, replace

from hemil.cohort.deal import Group, deal, deal_folds, folds_are_whole, patient_groups, site_groups
from hemil.cohort.sheets import describe_sides, group_rows
from hemil.cohort.study import SlideRow, Split
from hemil.cohort.words import counted, quoted, refuse, some, value_key
from hemil.config import EvaluationSettings


@dataclass
class Splitter:
    """Splits a study, and adds what it draws to what was drawn before."""

    settings: EvaluationSettings
    is_test: dict[str, bool]
    """The draw for each patient or site. What a sheet says is not remembered: it may change."""
    folds: dict[str, int]
    notes: list[str] = field(default_factory=list)

    def assign(self, rows: list[SlideRow]) -> tuple[list[SlideRow], int]:
        """Return the rows with their splits and folds, and the number of folds."""
        marks = {row.patient_id: row.split for row in rows if row.split}
        labelled = [row for row in rows if row.label is not None]
        if not labelled:
            return [replace(row, split=self._split_with_no_labels(row, marks)) for row in rows], 0

        groups = self._groups(labelled, marks)
        splits = self._splits(groups, marks)
        if "val" in splits.values():
            n_folds, folds = 1, {name: 0 for name, split in splits.items() if split == "val"}
        else:
            n_folds = self.settings.folds
            folds = self._folds([group for group in groups if splits[group.names[0]] == "train"])
        group_of = {slide.slide_id: group.names[0] for group in groups for slide in group.slides}
        return [
            replace(row, split=splits[name], fold=folds.get(name))
            if (name := group_of.get(row.slide_id)) is not None
            else replace(row, split="unlabelled")
            for row in rows
        ], n_folds

    def _split_with_no_labels(self, row: SlideRow, marks: dict[str, Split]) -> Split:
        name = row.patient_id if self.settings.group_by == "patient" else row.site or ""
        return marks.get(row.patient_id) or (
            "test" if self.is_test.get(value_key(name)) else "train"
        )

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
            marked = [replace(slide, split=marks.get(slide.patient_id)) for slide in group.slides]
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
            group.names[0]: marks[slide.patient_id]
            for group in groups
            for slide in group.slides
            if slide.patient_id in marks
        }
        # Where sites have been joined, one that was trained on can never become a test.
        kept = {
            group.names[0]: int(all(earlier))
            for group in groups
            if (earlier := [self.is_test[name] for name in group.names if name in self.is_test])
        }
        left = [g for g in groups if g.names[0] not in splits and g.names[0] not in kept]
        splits |= dict.fromkeys(self._left_for_training(groups, left), "train")

        drawn = [group for group in groups if group.names[0] not in splits]
        fraction = self.settings.test_fraction
        strata = {group.names[0]: [group.by_cohort_and_class] for group in drawn}
        parts = deal(strata, [1 - fraction, fraction], kept, f"test/{self.settings.seed}")
        for group in drawn:
            is_test = parts[group.names[0]] == 1
            self.is_test.update(dict.fromkeys(group.names, is_test))
            splits[group.names[0]] = "test" if is_test else "train"
        return splits

    def _left_for_training(self, groups: list[Group], left: list[Group]) -> list[str]:
        """Return the groups left blank in a cohort that marks only the few it holds out."""
        group_of = {slide.slide_id: group.names[0] for group in left for slide in group.slides}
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
            group.names[0]: min(earlier)
            for group in training
            if (earlier := [self.folds[name] for name in group.names if name in self.folds])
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
            self.folds.update(dict.fromkeys(group.names, folds[group.names[0]]))
        return folds
