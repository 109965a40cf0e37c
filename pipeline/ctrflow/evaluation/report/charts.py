"""The geometry of a line chart. The template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 320, 250
LEFT, RIGHT, TOP, BOTTOM = 50, 306, 10, 208  # of the plotting area


@dataclass(frozen=True)
class Line:
    label: str
    style: str  # a CSS class
    points: Sequence[Sequence[float]]
    has_dots: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    start: float  # in pixels
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def label(self, tick: float) -> str:
        for unit, suffix in ((1e6, "M"), (1e3, "k")):
            if self.ticks[1] - self.ticks[0] >= unit / 2 and tick:
                return f"{tick / unit:g}{suffix}"
        return f"{tick:g}"


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]

    @classmethod
    def of(cls, title: str, x_title: str, y_title: str, lines: list[Line]) -> "Chart":
        lines = [line for line in lines if line.points]
        xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
        x, y = Axis(x_title, _ticks(xs), LEFT, RIGHT), Axis(y_title, _ticks(ys), BOTTOM, TOP)
        return cls(title, x, y, lines)

    def path(self, line: Line) -> str:
        return " ".join(f"{self.x.place(x)},{self.y.place(y)}" for x, y in line.points)


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values."""
    low, high = min(values), max(values)
    span = max(high - low, abs(high) * 1e-3) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(size * power for size in (1, 2, 2.5, 5, 10) if size * power * 5.001 >= span)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [float(f"{count * step:.10g}") for count in range(first, last + 1)]
