"""Figures of one style, drawn with no display."""
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def panels(columns: int, rows: int = 1, width: float = 3.6,
           height: float = 3.2, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * columns, height * rows), layout='constrained')
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    return figure, list(axes.flat)


def save(figure: Figure, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=110, metadata={'Software': None})
