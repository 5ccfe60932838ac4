"""A table filled from `metrics.tsv`, as TSV, Markdown and LaTeX."""

import re
from collections.abc import Iterator
from pathlib import Path

from hemil.report.paper.published import COHORTS, METRICS
from hemil.report.paper.rows import PaperTable
from hemil.store import Row, write_table, write_text

OURS = {"": "fold_mean", "_sd": "fold_sd", "_ensemble": "value", "_low": "low", "_high": "high"}
COLUMNS = [
    *("method", "encoder", "aggregator", "cohort", "split", "n", "paper_cohort"),
    *(metric + suffix for metric in METRICS for suffix in (*OURS, "_paper", "_paper_sd")),
]
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _fill(table: PaperTable, metrics: list[Row]) -> Iterator[Row]:
    """Yield the rows for each test cohort, or with no test slides, for the validation folds."""
    split = "test" if any(row["split"] == "test" for row in metrics) else "val"
    found = {
        (row["cohort"], row["encoder"], row["aggregator"], row["metric"]): row
        for row in metrics
        if (row["split"], row["level"]) == (split, "slide")
    }
    for cohort in sorted({key[0] for key in found}):
        for row in table.rows:
            encoder, aggregator = row.encoder or "", row.aggregator or ""
            line = dict.fromkeys(COLUMNS, "")
            line |= {"method": row.title, "encoder": encoder, "aggregator": aggregator}
            line |= {"cohort": cohort, "split": split, "paper_cohort": table.published_on}
            for index, metric in enumerate(METRICS):
                if ours := found.get((cohort, encoder, aggregator, metric)):
                    line |= {metric + suffix: ours[column] for suffix, column in OURS.items()}
                    line["n"] = ours["n"]
                line[f"{metric}_paper"] = f"{row.published.means[index]:.4f}"
                if row.published.spreads:
                    line[f"{metric}_paper_sd"] = f"{row.published.spreads[index]:.4f}"
            yield line


def _mean_and_spread(line: Row, column: str) -> str:
    numbers = filter(None, (line[column], line[f"{column}_sd"]))
    return " ± ".join(f"{float(number):.4f}" for number in numbers) or "n/a"


def _printed_rows(table: PaperTable, lines: list[Row]) -> list[list[str]]:
    """Return the header and the rows, as they are printed."""
    several = len({line["cohort"] for line in lines}) > 1
    header = [table.heading]
    header += [f"{name}, {whose}" for name in METRICS.values() for whose in ("ours", "paper")]
    grid = [[*header, "Ensemble AUC (95% interval)"]]
    for line in lines:
        row = [f"{line['method']} ({line['cohort']})" if several else line["method"]]
        row += [_mean_and_spread(line, m + whose) for m in METRICS for whose in ("", "_paper")]
        interval = [line[f"auc_{column}"] for column in ("ensemble", "low", "high")]
        text = "{:.3f} ({:.3f} to {:.3f})".format(*map(float, interval)) if all(interval) else "n/a"
        grid.append([*row, text])
    if lines and lines[0]["split"] == "val":
        grid[0][-1] = "Out-of-fold AUC (95% interval)"
    return grid


def _caption(table: PaperTable, lines: list[Row]) -> str:
    sizes = {(line["cohort"], line["n"], line["split"]): None for line in lines if line["n"]}
    ours = "; ".join(f"{n} {split} slides of {cohort}" for cohort, n, split in sizes)
    if any(line[f"{metric}_sd"] for line in lines for metric in METRICS):
        ours += ", mean ± standard deviation over the folds' models"
    published = COHORTS[table.published_on]
    return f"Ours: {ours or 'no entry of the config fits'}. Paper: as published, on {published}."


def _markdown(title: str, caption: str, grid: list[list[str]]) -> str:
    header, *rows = (f"| {' | '.join(map(markdown_text, row))} |" for row in grid)
    rule = "|:--|" + "--:|" * (len(grid[0]) - 1)
    lines = [f"## {markdown_text(title)}", "", header, rule, *rows, "", markdown_text(caption)]
    return "\n".join(lines) + "\n"


def _latex(name: str, title: str, caption: str, grid: list[list[str]]) -> str:
    header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in grid)
    subject = title.partition(". ")[2]  # LaTeX numbers its tables itself.
    lines = [
        "% Needs the packages booktabs and graphicx.",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex_text(f'{subject}. {caption}')}}}",
        rf"\label{{tab:{name}}}",
        r"\resizebox{\textwidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def write_formats(table: PaperTable, metrics: list[Row], folder: Path) -> str:
    """Write the table's three files, and return its Markdown."""
    lines = list(_fill(table, metrics))
    printed = table.title, _caption(table, lines), _printed_rows(table, lines)
    markdown = _markdown(*printed)
    write_table(folder / f"{table.name}.tsv", COLUMNS, lines)
    write_text(folder / f"{table.name}.md", markdown)
    write_text(folder / f"{table.name}.tex", _latex(table.name, *printed))
    return markdown
