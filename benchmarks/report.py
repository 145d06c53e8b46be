"""Results as a table and a plot."""

import argparse
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Table, Timing, arguments, machine

Part = Callable[[argparse.Namespace], Iterator["Result"]]


class Peer(NamedTuple):
    name: str
    seconds: float
    accuracy: str
    first: float | None = None
    """The seconds of its first call, if it compiles too."""


class Result(NamedTuple):
    work: str
    timing: Timing | None
    accuracy: str
    is_accurate: bool
    """Whether it is as accurate as every peer, or meets its own stated bound."""
    peer: Peer | None = None
    ceiling: float | None = None
    """The least seconds that this device allows, from its measured rates."""

    @property
    def ratio(self) -> float | None:
        return self.peer and self.timing and self.peer.seconds / self.timing.later

    @property
    def first_ratio(self) -> float | None:
        return (
            self.peer and self.timing and (self.peer.first or self.peer.seconds) / self.timing.first
        )

    def cells(self) -> list[str]:
        def shown(value: Any, form: str = ".3g") -> str:
            return format(value, form) if value else ""

        _, first, later = self.timing or (None, None, None)
        name, seconds, accuracy, their_first = self.peer or ("", None, "", None)
        times = map(shown, (first, later, self.ceiling))
        ratios = shown(self.first_ratio, ".2f"), shown(self.ratio, ".2f")
        peer = name, shown(their_first), shown(seconds), *ratios
        return [
            self.work,
            *times,
            *peer,
            self.accuracy,
            accuracy,
            "ok" if self.is_accurate else "FAILED",
        ]


HEADINGS = (
    *("Work", "First, s", "Later, s", "Ceiling, s", "Peer".rjust(12), "Its first, s", "Peer, s"),
    *("Ratio, first", "Ratio, later"),
    *("Accuracy".rjust(22), "Peer accuracy".rjust(22), "Verdict"),
)


def fastest(peers: Iterable[Peer]) -> Peer | None:
    return min(peers, key=lambda peer: peer.seconds, default=None)


def geometric_mean(work: str, results: list[Result]) -> Result:
    timings = [result.timing[1:] for result in results if result.timing]
    timing = Timing(None, *map(statistics.geometric_mean, zip(*timings, strict=True)))
    seconds, peer = [result.peer.seconds for result in results if result.peer], results[0].peer
    peer = peer and Peer(peer.name, statistics.geometric_mean(seconds), "")
    return Result(f"{work}, geometric mean", timing, "", all(r.is_accurate for r in results), peer)


def run(
    description: str | None, parts: dict[str, Part], tasks: Sequence[str], argv: list[str] | None
) -> None:
    parser = arguments(description, tasks)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rows", type=int, help="the most training rows")
    parser.add_argument("--full", action="store_true", help="the sizes meant for an accelerator")
    parser.add_argument("--out", type=Path, default="results", help="for the table and the plot")
    args, results = parser.parse_args(argv), []
    print(machine(), end="\n\n")
    table = Table(*HEADINGS, first_width=44)
    for part in args.parts:
        for result in parts[part](args):
            table.row(*result.cells())
            results.append(
                result._replace(timing=result.timing and result.timing._replace(result=None))
            )
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "table.md").write_text("\n".join([machine(), "", *table.lines, ""]))
    plot(results, args.out / "times.png")
    if failed := [result.work for result in results if not result.is_accurate]:
        raise SystemExit(f"Short of the required accuracy: {'; '.join(failed)}.")


def plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [result for result in results if result.timing]
    if not rows:
        return
    figure = Figure(figsize=(9, 1.6 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for label, marker, seconds in [
        ("kernax", "o", [r.timing and r.timing.later for r in rows]),
        ("kernax, first call", "x", [r.timing and r.timing.first for r in rows]),
        ("peer", "s", [r.peer and r.peer.seconds for r in rows]),
        ("ceiling", "|", [r.ceiling for r in rows]),
    ]:
        axes.plot([s or float("nan") for s in seconds], range(len(rows)), marker, label=label)
    axes.set_yticks(range(len(rows)), [r.work + " (FAILED)" * (not r.is_accurate) for r in rows])
    axes.set(xscale="log", xlabel="seconds", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.suptitle(machine(), fontsize=10)
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=150)
