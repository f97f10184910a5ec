"""Reads the data back out of a matplotlib figure that has been drawn. docs/developers/kernels.md has the form.

The kernel loads this as the module sluice_charts, for the first figure whose data is asked for.
"""

from __future__ import annotations

import datetime
import sys
from typing import Any

Json = dict[str, Any]

# A figure with more points than this is given as a picture alone.
MAX_POINTS = 200_000


def describe(figure: Any) -> Json | None:
    plots = [axes for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if not any(axes.has_data() for axes in plots):
        return None
    points = sum(len(line.get_xydata()) for axes in plots for line in axes.lines)
    points += sum(len(dots.get_offsets()) for axes in plots for dots in axes.collections)
    if points > MAX_POINTS:
        raise ValueError(f"it has more than {MAX_POINTS} points")
    title = getattr(figure, "_suptitle", None)
    return {"title": title.get_text() if title else "", "axes": [plot(axes) for axes in plots]}


def is_a(artist: object, module: str, name: str) -> bool:
    return isinstance(artist, getattr(sys.modules["matplotlib." + module], name))


def plot(axes: Any) -> Json:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    return {"title": title, "x": axis(axes.xaxis), "y": axis(axes.yaxis), "horizontal": False, **content(axes)}


def content(axes: Any) -> Json:
    """Tells the kind of a plot by what is drawn in it. A trend line or a rule does not change the kind."""
    bars = [group for group in axes.containers if is_a(group, "container", "BarContainer")]
    wedges = [patch for patch in axes.patches if is_a(patch, "patches", "Wedge")]
    dots = [group for group in axes.collections if is_a(group, "collections", "PathCollection")]
    # A rule across the plot is not placed by data alone.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    if axes.name == "3d" or axes.images:
        return {"kind": "other", "series": []}
    if bars:
        horizontal = bars[0].orientation == "horizontal"
        return {"kind": "bar", "horizontal": horizontal, "series": [bar_group(axes, group) for group in bars]}
    if wedges:
        return {"kind": "pie", "series": [{"label": name(w), "angle": tidy(abs(w.theta2 - w.theta1)), "radius": w.r} for w in wedges]}
    for horizontal in False, True:
        if series := boxes(axes, lines, horizontal):
            return {"kind": "box", "horizontal": horizontal, "series": series}
    if dots:
        series = [{"label": name(group), "points": points(axes, group.get_offsets().tolist())} for group in dots]
        return {"kind": "scatter", "series": series}
    if lines and not axes.patches:
        series = [{"label": name(line), "points": line_points(axes, line)} for line in lines if len(line.get_xydata())]
        return {"kind": "line", "series": series}
    return {"kind": "other", "series": []}


def name(artist: Any) -> str:
    label = str(artist.get_label() or "")
    return "" if label.startswith("_") else label


def tidy(number: Any) -> float:
    """Rounds off what drawing has added to a number."""
    return float(f"{number:.12g}")


def has_dates(line: Any) -> bool:
    converter = line.get_converter() if hasattr(line, "get_converter") else line.converter
    return "Date" in type(converter).__name__ or frequency(line) is not None


def frequency(line: Any) -> object:
    """Returns the period that pandas counts on an axis in place of days."""
    return getattr(line.axes, "freq", None) if line is line.axes.xaxis else None


def categories(line: Any) -> dict[float, str]:
    return {place: str(label) for label, place in getattr(line.units, "_mapping", {}).items()}


def values(line: Any, numbers: list[Any]) -> list[object]:
    """Turns places on an axis back into the dates or names that they stand for."""
    if (freq := frequency(line)) is not None:
        return [sys.modules["pandas"].Period(ordinal=round(n), freq=freq).start_time.isoformat() for n in numbers]
    if has_dates(line):
        to_date = sys.modules["matplotlib.dates"].num2date
        return [to_date(n).isoformat() if n is not None and n == n else None for n in numbers]
    names = categories(line)
    return [names.get(n, n) for n in numbers]


def points(axes: Any, pairs: list[list[Any]]) -> list[tuple[object, object]]:
    return list(zip(values(axes.xaxis, [x for x, _ in pairs]), values(axes.yaxis, [y for _, y in pairs])))


def line_points(axes: Any, line: Any) -> list[tuple[object, object]]:
    """Gives dates as the program did, which the axis would move to UTC."""

    def given(original: Any, placed: object) -> object:
        if type(original).__name__ == "datetime64":
            return str(original.astype("datetime64[s]"))
        return original.isoformat() if isinstance(original, datetime.date) else placed

    placed = points(axes, line.get_xydata().tolist())
    xs, ys = line.get_data()
    if not len(xs) == len(ys) == len(placed):
        return placed
    return [(given(x, at[0]), given(y, at[1])) for x, y, at in zip(xs, ys, placed)]


def ticks(line: Any) -> tuple[list[float], list[str]]:
    return [float(place) for place in line.get_ticklocs()], [label.get_text() for label in line.get_ticklabels()]


def axis(line: Any) -> Json:
    places, labels = ticks(line)
    found = {"label": line.get_label_text(), "scale": line.get_scale(), "ticks": places, "tick_labels": labels}
    if has_dates(line):
        return {**found, "scale": "datetime", "ticks": values(line, places)}
    is_named = labels and all(at == i and label not in ("", str(i)) for i, (at, label) in enumerate(zip(places, labels)))
    if categories(line) or (is_named and not labels[0][:1].isdigit()):
        found["scale"] = "categorical"
    return found


def namer(line: Any) -> Any:
    """Returns what names a bar or a box by its place: the nearest tick, if the ticks are names, or else the place."""
    places, labels = ticks(line)
    is_named = categories(line) or type(line.get_major_locator()).__name__ == "FixedLocator"

    def label(place: float) -> str:
        if is_named and labels:
            return min(zip(places, labels), key=lambda tick: abs(tick[0] - place))[1]
        return str(values(line, [place])[0]) if has_dates(line) else f"{place:.12g}"

    return label


def bar_group(axes: Any, group: Any) -> Json:
    if group.orientation == "horizontal":
        label, bars = namer(axes.yaxis), [(bar.get_y() + bar.get_height() / 2, bar.get_width()) for bar in group]
    else:
        label, bars = namer(axes.xaxis), [(bar.get_x() + bar.get_width() / 2, bar.get_height()) for bar in group]
    return {"label": name(group), "bars": [{"label": label(float(place)), "value": float(size)} for place, size in bars]}


def boxes(axes: Any, lines: list[Any], horizontal: bool) -> list[Json]:
    """Finds a box plot by its strokes: for each box two whiskers on one centre line, and a median across it."""
    whiskers: dict[float, list[tuple[float, float]]] = {}
    across: dict[float, float] = {}
    marks: dict[float, list[float]] = {}
    for line in lines:
        pairs = [(y, x) if horizontal else (x, y) for x, y in line.get_xydata().tolist()]
        if line.get_linestyle() == "None" and whiskers:
            marks[next(reversed(whiskers))] = [value for _, value in pairs]  # Outliers are drawn after the mean.
        elif len(pairs) == 2:
            (place, start), (other, end) = pairs
            if place == other:
                whiskers.setdefault(tidy(place), []).append((start, end))
            elif start == end and line.get_linestyle() == "-":
                across[tidy((place + other) / 2)] = start  # The median is drawn after the caps.
    if not whiskers or any(len(pair) != 2 or place not in across for place, pair in whiskers.items()):
        return []
    label = namer(axes.yaxis if horizontal else axes.xaxis)
    found = []
    for place, ((q1, low), (q3, high)) in whiskers.items():
        outliers = [value for value in marks.get(place, ()) if not low <= value <= high]
        summary = {"min": low, "q1": q1, "median": across[place], "q3": q3, "max": high}
        found.append({"label": label(place), **{key: tidy(value) for key, value in summary.items()}, "outliers": outliers})
    return found
