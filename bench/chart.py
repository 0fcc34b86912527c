"""Results as a picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.contest import Result
from bench.report import contests

WIDEST = 3.0


def draw(results: list[Result], path: Path) -> None:
    """Each peer's latency as a multiple of ours, at the most threads."""
    threads = max(result.threads for result in results)
    rows = contests([result for result in results if result.threads == threads])
    points: dict[str, list[tuple[float, int]]] = {}
    for row, (ours, peers) in enumerate(rows):
        for peer in peers:
            ratio = peer.run.latency_seconds / ours.run.latency_seconds
            points.setdefault(peer.engine, []).append((min(ratio, WIDEST), row))

    figure = Figure(figsize=(8, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", label="rushlight")
    for (engine, places), marker in zip(points.items(), "osD^v", strict=False):
        axes.scatter(*zip(*places, strict=True), marker=marker, label=engine, alpha=0.8, zorder=2)
    axes.set_yticks(range(len(rows)), [ours.model for ours, _ in rows])
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.set_xlabel(
        f"Latency as a multiple of Rushlight's, on {threads} threads. Points beyond {WIDEST:g} stand there."
    )
    figure.legend(
        loc="outside upper center", ncols=len(points) + 1, frameon=False, columnspacing=1, handletextpad=0.3
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rushlight"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
