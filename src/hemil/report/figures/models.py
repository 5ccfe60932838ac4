"""The models of a study side by side."""

from matplotlib.figure import Figure

from hemil.report.figures.style import COLOURS, FAINT, short
from hemil.report.findings import Findings, Scope
from hemil.report.verdicts import ModelName


def forest(findings: Findings, models: list[ModelName], scopes: list[Scope]) -> Figure:
    """Plot each model's AUC and interval, a panel a scope, all on one scale."""
    figure = Figure(figsize=(11, 1 + 0.23 * len(models)))
    panels = figure.subplots(1, len(scopes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, scope in zip(panels, scopes, strict=True):
        rows = [(i, auc) for i, model in enumerate(models) if (auc := findings.auc(scope, model))]
        colours = [COLOURS[models[i] == findings.lead] for i, _ in rows]
        places = [i for i, _ in rows]
        lows = [auc.value if auc.low is None else auc.low for _, auc in rows]
        highs = [auc.value if auc.high is None else auc.high for _, auc in rows]
        axes.hlines(places, lows, highs, colors=colours, linewidth=1.5)
        axes.scatter([auc.value for _, auc in rows], places, c=colours, s=20, zorder=3)
        axes.axvline(0.5, color=FAINT, linestyle=":", linewidth=1)
        axes.set(title=short(findings.name(scope), 32), xlabel="AUC")
        axes.tick_params(axis="y", length=0)
    panels[0].set_xlim(right=1.01)
    panels[0].set_ylim(len(models) - 0.4, -0.6)
    panels[0].set_yticks(range(len(models)), [short(str(model), 44) for model in models])
    panels[0].get_yticklabels()[models.index(findings.lead)].set_fontweight("bold")
    return figure
