"""The figures of `fidelity`, as matplotlib figures, SVG and PNG. Series differ in shape as well as in colour."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from compaction_audit.core.text_page import clean, count, percent
from compaction_audit.fidelity.text import (
    PART_NAMES,
    Lack,
    adherence_lack,
    budget_rows,
    budget_sentence,
    conclusion,
    drawn_points,
    estimate_note,
    sections,
    survival_lack,
    tokens,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from compaction_audit.fidelity.model import Adherence, Budget, FidelityData, Rate, Survival

# Okabe and Ito's colours, which stay apart in every common kind of colour blindness.
_BLUE, _VERMILION, _GREEN, _PURPLE, _ORANGE, _SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
_GREY = "#555555"
_SERIES = ((_BLUE, "o"), (_VERMILION, "s"), (_GREEN, "^"), (_PURPLE, "D"))
_PART_LOOKS = ((_BLUE, ""), (_ORANGE, "//"), (_GREEN, "xx"), ("#CCCCCC", ""), (_VERMILION, ".."))
_WIDTH = 8.0
_BARE_SIZE = (4.4, 3.3)
"""It can be read on a phone, since the page has the title, the notes and the counts as text."""
_STYLE = {
    # A `$` from a log is no formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#E5E5E5",
    "hatch.color": "white",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "savefig.dpi": 150,
}


def plots_as_svg(fidelity: FidelityData) -> dict[str, str]:
    """Return a bare `<svg>` element, on white, for each of the three figures that has data enough."""
    wanted = [section.name for section in sections(fidelity) if not section.lack]
    made = figures(fidelity, bare=True) if wanted else {}
    drawn = {name: as_image(made[name], "svg").decode() for name in wanted}
    return {name: svg[svg.index("<svg") :] for name, svg in drawn.items()}


def figures(fidelity: FidelityData, *, bare: bool = False) -> dict[str, Figure]:
    """Return the three figures by name. One with too little data says what is missing, and draws no curve."""
    return {
        "survival": plot_survival(fidelity, bare=bare),
        "adherence": plot_adherence(fidelity.adherence, bare=bare),
        "budget": plot_budget(fidelity.budget, bare=bare),
    }


def as_image(figure: Figure, kind: str = "png") -> bytes:
    """Return a figure as `png` or `svg`. The same figure gives the same bytes."""
    output = io.BytesIO()
    title = figure.get_suptitle()
    metadata = {"Title": title, **({"Date": None, "Creator": None} if kind == "svg" else {"Software": None})}
    # The salt keeps the ids of two figures apart on one page.
    with _style(**{"svg.hashsalt": title}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(output, format=kind, metadata=metadata)
    return output.getvalue()


def plot_survival(fidelity: FidelityData, *, bare: bool = False) -> Figure:
    if lack := survival_lack(fidelity.survival):
        return _empty_figure("Lines intact", lack)
    curve = drawn_points(fidelity.survival)
    windows = [row.window for row in curve]
    groups = {by: [group for group in fidelity.survival_by if group.by == by] for by in ("kind", "agent", "model")}
    groups = {by: members for by, members in groups.items() if len(members) > 1 and not bare}
    note = "The user's own and pinned lines. Bars are 95% intervals, with conversations as the sample."
    if len(curve) < len(fidelity.survival):
        note += f" The first {len(curve)} of {len(fidelity.survival):,} compactions are shown."
    with _style():
        figure = _figure("Lines intact", 7.2 if groups else 4.4, note, bare)
        grid = figure.add_gridspec(2, len(groups), height_ratios=[1.5, 1]) if groups else figure.add_gridspec(1, 1)
        axes = figure.add_subplot(grid[0, :])
        _survival_series(axes, curve, *_SERIES[0])
        labels = [f"{row.window}\n{row.kept:,}/{row.total:,}" for row in curve]
        axes.set_xticks(windows, list(map(str, windows)) if bare else labels, fontsize=9 if len(curve) < 8 else 7)
        axes.set(xlabel="Compactions that a line has met", ylabel="Live lines intact")
        for row, following in zip(curve, [*curve[1:], curve[-1]], strict=True):
            rise = -12 if following.share > row.share > 0.05 else 4  # Clear of the line to the next point.
            axes.annotate(percent(row.share), (row.window, row.share), (7, rise), textcoords="offset points")
        for number, (by, members) in enumerate(groups.items()):
            axes = figure.add_subplot(grid[1, number])
            shown = members[: len(_SERIES)]
            for rank, group in enumerate(shown):
                rows = [row for row in group.survival if row.window in windows]
                label = f"{_legend_name(group.name)} (n={group.survival[0].total:,})"
                _survival_series(axes, rows, *_SERIES[rank], shift=(rank - (len(shown) - 1) / 2) * 0.09, label=label)
            axes.set_title(f"By {by}" + (f", the largest {len(shown)} of {len(members)}" if shown != members else ""))
            axes.set_xticks(windows)
            axes.legend(loc="upper left", bbox_to_anchor=(-0.2, -0.12), fontsize=8, handletextpad=0.3)
        for axes in figure.axes:
            axes.set_xlim(windows[0] - 0.4, windows[-1] + 0.5)
    return figure


def plot_pairs(
    title: str, sides: tuple[str, str], curves: Sequence[tuple[str, str, list[Survival], list[Survival]]], note: str
) -> Figure:
    """Return two panels of survival side by side. Each entry has a name, a remark, and a curve for each panel."""
    last = max((row.window for _, _, *pair in curves for curve in pair for row in curve), default=1)
    with _style():
        note = f"Bars are 95% intervals, with conversations as the sample. {clean(note)}"
        figure = _figure(title, 4.2 + 0.2 * len(curves), note)
        panels = figure.subplots(1, 2, sharey=True)
        for rank, (name, remark, *pair) in enumerate(curves):
            colour, marker = _SERIES[rank % len(_SERIES)][0], _SERIES[(rank + rank // len(_SERIES)) % len(_SERIES)][1]
            for axes, curve in zip(panels, pair, strict=True):
                _survival_series(axes, curve, colour, marker, (rank - (len(curves) - 1) / 2) * 0.3 / len(curves))
            name = clean(name) if len(name) <= 50 else f"{clean(name)[:22]}...{clean(name)[-25:]}"
            panels[0].plot([], [], color=colour, marker=marker, label=f"{name}: {remark}")
        for axes, side in zip(panels, sides, strict=True):
            axes.set(title=side, xlim=(0.6, last + 0.4), xlabel="Compactions that a line has met")
            axes.set_xticks(range(1, last + 1, last // 10 + 1))
        panels[0].set_ylabel("Live lines intact")
        legend = panels[0].legend(loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=_below(panels[0], 36))
        legend.set_in_layout(False)  # It spans both panels, and would push them apart.
        figure.supxlabel("\n" * (2 * len(curves)) + figure.get_supxlabel(), x=0.01, ha="left", size=8, color=_GREY)
    return figure


def plot_adherence(adherence: Adherence, *, bare: bool = False) -> Figure:
    title = "Adherence by fill" + (": SIMULATED DATA" if adherence.simulated else "")
    if lack := adherence_lack(adherence):
        return _empty_figure(title, lack)
    note = "Bars are 95% intervals, with conversations as the sample. Above the plot: obeyed/occasions."
    if adherence.estimated_fill:
        note += f" The fill of {adherence.estimated_fill:,} occasions is an estimate."
    centres = [(one.start + one.end) / 2 for one in adherence.bins]
    start, end = adherence.bins[0].start, adherence.bins[-1].end
    series: list[tuple[str, Sequence[Rate]]] = [("line in context", adherence.bins)]
    if any(one.after_loss.total for one in adherence.bins):
        series.append(("line lost", [one.after_loss for one in adherence.bins]))
    with _style():
        figure = _figure(title, 5.4, note, bare)
        axes = figure.add_subplot()
        axes.set_title("" if bare else textwrap.fill(conclusion(adherence), 92), pad=10 + 12 * len(series))
        for rank, (label, rates) in enumerate(series):
            colour, marker = _SERIES[rank]
            seen = [(centre, rate) for centre, rate in zip(centres, rates, strict=True) if rate.total]
            shift = (end - start) * 0.012 * rank
            _plot_points(axes, [(x + shift, rate) for x, rate in seen], color=colour, marker=marker, ls="", label=label)
            for centre, rate in () if bare else seen:
                place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "ha": "center"}
                counts = f"{tokens(rate.obeyed, 10_000)}/{tokens(rate.total, 10_000)}"
                axes.text(centre, 1.01 + 0.045 * (len(series) - 1 - rank), counts, color=colour, size=7, **place)
        if adherence.curve:
            axes.plot(*zip(*adherence.curve, strict=True), color="black", lw=1.2, label=f"{adherence.shape}, fitted")
        if adherence.breakpoint_interval:
            axes.axvspan(*adherence.breakpoint_interval, color=_SKY, alpha=0.45, lw=0, label="breakpoint, 95%")
        _share_axis(axes)
        axes.set(xlim=(start, end), xlabel="How full the window was", ylabel="Occasions obeyed")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value * 100:.3g}%")
        axes.legend(
            loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=_below(axes, 32), ncols=2 if bare else 4
        )
    return figure


def plot_budget(budget: Budget, *, bare: bool = False) -> Figure:
    if not budget.windows:
        return _empty_figure("Token budget", Lack(budget_sentence(budget)))
    rows = budget_rows(budget)
    with _style():
        figure = _figure("Token budget", 2.5 + 0.5 * len(rows), estimate_note(budget), bare)
        axes = figure.add_subplot()
        axes.set_title("" if bare else budget_sentence(budget))
        places, left = range(len(rows)), [0.0] * len(rows)
        for (part, name), (colour, hatch) in zip(PART_NAMES.items(), _PART_LOOKS, strict=True):
            shares = [getattr(spend, part) / spend.prompt_tokens for _, spend in rows]
            label = f"{name} {percent(getattr(budget.total, part) / budget.total.prompt_tokens)}"
            axes.barh(places, shares, 0.62, left, color=colour, hatch=hatch, edgecolor="white", lw=0.5, label=label)
            left = [before + share for before, share in zip(left, shares, strict=True)]
        cached = [(spend.cached_share, place) for place, (_, spend) in enumerate(rows) if spend.cached is not None]
        if cached:
            label = f"cached {percent(budget.total.cached_share)}"
            axes.plot(*zip(*cached, strict=True), "k", marker="D", mec="white", ls="", clip_on=False, label=label)
        for place, (_, spend) in enumerate([] if bare else rows):
            text = f"{tokens(spend.prompt_tokens)} tokens\nin {count(spend.requests, 'request')}"
            axes.text(1.02, place, text, va="center", size=8, color=_GREY)
        axes.set_yticks(places, [name for name, _ in rows])
        axes.set(xlim=(0, 1), xlabel="Share of the prompt tokens", ylabel="Compactions before")
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
        handles, labels = axes.get_legend_handles_labels()
        order = sorted(range(len(labels)), key=lambda index: labels[index].startswith("cached"))
        axes.legend(
            [handles[index] for index in order],
            [labels[index] for index in order],
            loc="upper left",
            bbox_to_anchor=(0, 0),
            borderaxespad=0,
            borderpad=0,
            ncols=2 if bare else 3,
            columnspacing=1,
            bbox_transform=_below(axes, 42),
        )
    return figure


@contextmanager
def _style(**more: Any) -> Iterator[None]:
    """Apply our style in place of the user's matplotlibrc: with LaTeX on there, text from a log would be run."""
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE | more]):
        yield


def _below(axes: Axes, points: float) -> Any:
    from matplotlib.transforms import ScaledTranslation

    return axes.transAxes + ScaledTranslation(0, -points / 72, axes.figure.dpi_scale_trans)


def _figure(title: str, height: float, note: str, bare: bool = False) -> Figure:
    from matplotlib.figure import Figure

    if bare:
        return Figure(figsize=_BARE_SIZE, layout="constrained")
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", weight="bold", size=13)
    figure.supxlabel(textwrap.fill(note, 125), x=0.01, ha="left", size=8, color=_GREY)
    return figure


def _empty_figure(title: str, lack: Lack) -> Figure:
    with _style():
        figure = _figure(title, 1.6, "")
        remedy = f"\n{lack.remedy}:\n{lack.command}" if lack.command else ""
        figure.text(0.01, 0.45, textwrap.fill(lack.what, 100) + remedy, va="center")
    return figure


def _survival_series(
    axes: Axes, curve: Sequence[Survival], colour: str, marker: str, shift: float = 0, label: str | None = None
) -> None:
    _plot_points(axes, [(row.window + shift, row) for row in curve], color=colour, marker=marker, label=label)
    _share_axis(axes)


def _plot_points(axes: Axes, points: Sequence[tuple[float, Survival | Rate]], **looks: Any) -> None:
    if not points:
        return
    shares = [point.share or 0 for _, point in points]
    spans = [point.interval or (0, 1) for _, point in points]
    bars = [(max(share - low, 0), max(high - share, 0)) for share, (low, high) in zip(shares, spans, strict=True)]
    axes.errorbar([x for x, _ in points], shares, list(zip(*bars, strict=True)), capsize=2, elinewidth=1, **looks)


def _share_axis(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.05)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    axes.grid(True, axis="y")


def _legend_name(name: str) -> str:
    # matplotlib leaves a label that starts with an underscore out of the legend.
    name = clean(name).lstrip("_")
    return name if len(name) <= 20 else f"{name[:17]}..."
