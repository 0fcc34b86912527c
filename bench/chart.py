"""Results as a picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.contest import Result
from bench.report import contests, speed_up
from bench.workload import Workload


def draw(results: list[Result], path: Path) -> None:
    """The speed-up over the fastest peer, at the most threads."""
    threads = max(result.threads for result in results)
    leads: dict[str, dict[str, float]] = {}
    for ours, peers in contests([result for result in results if result.threads == threads]):
        workload = Workload(ours.model)
        leads.setdefault(workload.form[1:] or "float32", {})[workload.model] = speed_up(ours, peers)
    draw_leads(leads, threads, path)


def draw_leads(leads: dict[str, dict[str, float]], threads: int, path: Path) -> None:
    """Each format has a bar for each model."""
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    widths = [len(models) for models in leads.values()]
    (panels,) = figure.subplots(1, len(leads), sharey=True, squeeze=False, width_ratios=widths)
    for axes, (name, models) in zip(panels, leads.items(), strict=True):
        order = sorted(models, key=models.__getitem__)
        colours = ["#2b6cb0" if models[each] >= 1 else "#c05621" for each in order]
        axes.bar(order, [models[each] for each in order], color=colours)
        axes.axhline(1, color="black", linewidth=1)
        axes.set_title(name, fontsize=10)
        axes.set_xlim(-0.8, len(order) - 0.2)
        axes.tick_params("x", labelrotation=90, labelsize=7, length=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"Speed-up over the fastest\npeer, on {threads} threads")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rushlight"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
