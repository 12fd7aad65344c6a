"""Figures 1 to 3."""
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from common import plots
from common.runner import Runner
from common.settings import Settings

from .runs import epoch_times, values
from .tables import ALPHAS, NAMES, fixed_alpha

ORDERS = (1, 2, 3, 5, 8)
DEPTHS = (1, 2, 3, 4, 6)


def _band(axes: Axes, positions: Sequence[float], runs: ArrayLike,
          label: str, **style: str) -> None:
    """The mean of each row of ``runs``, within one standard deviation."""
    mean, deviation = np.mean(runs, axis=1), np.std(runs, axis=1)
    line, = axes.plot(positions, mean, label=label, **style)
    axes.fill_between(positions, mean - deviation, mean + deviation,
                      color=line.get_color(), alpha=0.15, linewidth=0)


def figure1(runner: Runner, datasets: Sequence[str]) -> Figure:
    figure, panels = plots.panels(len(datasets))
    for axes, name in zip(panels, datasets, strict=True):
        plan = [fixed_alpha(name, alpha) for alpha in ALPHAS]
        axes.axvspan(0.15, 0.35, color='0.9', label="the paper's best")
        for part, label in (('val', 'validation'), ('test', 'test')):
            _band(axes, ALPHAS, [values(runner, s, part) for s in plan], label,
                  marker='o')
        axes.set(title=name, xlabel='fixed α')
    panels[0].set_ylabel('accuracy (%)')
    panels[0].legend()
    return figure


def figure2(runner: Runner, datasets: Sequence[str]) -> Figure:
    figure, panels = plots.panels(4, width=2.9, height=2.9)
    for name in datasets:
        sweeps = [('Type-3: order K', ORDERS,
                   [Settings(name, 'type3', K=K) for K in ORDERS]),
                  ('Type-2: layers', DEPTHS,
                   [Settings(name, 'type2', layers=n) for n in DEPTHS])]
        for (label, positions, plan), accuracy, time in zip(
                sweeps, panels[::2], panels[1::2], strict=True):
            _band(accuracy, positions, [values(runner, s) for s in plan], name,
                  marker='o')
            time.plot(positions, epoch_times(runner, plan), marker='o')
            accuracy.set(xlabel=label, ylabel='test accuracy (%)',
                         xticks=positions)
            time.set(xlabel=label, ylabel='epoch (ms)', xticks=positions)
    for axes in panels[1::2]:
        axes.set_ylim(bottom=0)
    panels[0].legend()
    return figure


def figure3(runner: Runner, datasets: Sequence[str]) -> Figure:
    figure, panels = plots.panels(4, len(datasets), width=2.9, height=2.9,
                                  sharey=True)
    plan = [Settings(name, f'type{i}') for name in datasets
            for i in range(1, 5)]
    for axes, settings in zip(panels, plan, strict=True):
        for part, label in (('train', 'training'), ('val', 'validation')):
            curves = values(runner, settings, f'{part}_curve').T
            _band(axes, range(1, len(curves) + 1), curves, label)
        axes.set(title=f'{NAMES[settings.model]} on {settings.dataset}',
                 xlabel='epoch')
    panels[0].set_ylabel('accuracy (%)')
    panels[0].legend()
    return figure
