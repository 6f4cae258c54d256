"""Line charts and a map of vectors, as SVG."""

from collections.abc import Mapping, Sequence

import numpy as np

from starflow.api import Array
from starflow_plugins.report.markup import Markup, tag

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _EDGE = 420, 230, 48, 26, 12


def _scaled(values: Array, low: float, high: float, start: float, end: float) -> Array:
    return np.round(start + (values - low) / ((high - low) or 1) * (end - start), 1)


def lines(title: str, series: Mapping[str, tuple[Array, Array]], log: bool = False) -> Markup:
    """Each series is (x, y). With `log`, x is spaced by powers of ten and y runs from 0 to 1."""
    xs, ys = (np.concatenate([xy[i] for xy in series.values()]) for i in (0, 1))
    low, high = (0, 1) if log else (ys.min(), ys.max())
    spaced = np.log10 if log else np.asarray

    def across(x: Array) -> Array:
        return _scaled(spaced(x), spaced(xs).min(), spaced(xs).max(), _LEFT, _WIDTH - _EDGE)

    def up(y: Array) -> Array:
        return _scaled(y, low, high, _HEIGHT - _BOTTOM, _EDGE)

    parts = []
    for y, at in zip(ticks := np.unique(np.linspace(low, high, 5)), up(ticks), strict=True):
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _EDGE, y1=at, y2=at))
        parts.append(tag("text", f"{y:.3g}", x=_LEFT - 6, y=at + 4, text_anchor="end"))
    ticks = (
        10 ** np.arange(len(str(int(xs.max()))))
        if log
        else np.unique(np.linspace(xs.min(), xs.max(), 5).round())
    )
    for x, at in zip(ticks, across(ticks), strict=True):
        parts.append(tag("text", f"{x:,.0f}", x=at, y=_HEIGHT - 8, text_anchor="middle"))
    for i, (x, y) in enumerate(series.values()):
        points = [f"{a},{b}" for a, b in zip(across(x), up(y), strict=True)]
        parts.append(tag("polyline", points=" ".join(points + points[-1:]), class_=f"series{i}"))
    legend = [tag("span", name, class_=f"series{i}") for i, name in enumerate(series) if name]
    svg = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title, legend), svg)


def _flattened(vectors: Array) -> Array:
    """The directions' first two principal components, by a few rounds of subspace iteration."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
    units = np.pad(units - units.mean(axis=0), [(0, 0), (0, 1)])  # so that dim 1 has a plane too
    plane = np.random.default_rng(0).normal(size=(units.shape[1], 2)).astype(np.float32)
    for _ in range(20):
        plane = np.linalg.qr(units.T @ (units @ plane))[0]
    return units @ plane


def vector_map(names: Sequence[str], vectors: Array) -> Markup:
    """Each name shows on hover, and for good where there is room."""
    width, height, flat = 880, 520, _flattened(vectors)
    x, y = (
        _scaled(c, c.min(), c.max(), 14, end)
        for c, end in zip(flat.T, (width - 130, height - 14), strict=True)
    )
    points, written = [], []
    placed: list[tuple[float, float]] = []
    for name, a, b in zip(names, x.tolist(), y.tolist(), strict=True):
        a, b = round(a), round(b)
        points.append(tag("circle", tag("title", name[:200]), cx=a, cy=b, r=4))
        if all(abs(a - c) > 150 or abs(b - d) > 30 for c, d in placed):
            placed.append((a, b))
            written.append(tag("text", name[:20], x=a + 6, y=b + 4))
    return tag(
        "svg",
        points,
        written,
        viewBox=f"0 0 {width} {height}",
        class_="map",
        role="img",
        aria_label="Map",
    )
