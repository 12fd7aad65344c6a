"""Summaries of paired runs."""
import numpy as np
from scipy import stats


def spread(values: np.ndarray) -> str:
    return f'{np.mean(values):.1f} ± {np.std(values):.1f}'


def difference(values: np.ndarray, baseline: np.ndarray) -> str:
    """The mean paired difference, with Student's 95% interval."""
    gaps = np.asarray(values) - np.asarray(baseline)
    mean = gaps.mean()
    if len(gaps) < 2:
        return _signed(mean)
    half = (stats.t.ppf(0.975, len(gaps) - 1) * gaps.std(ddof=1) /
            np.sqrt(len(gaps)))
    return f'{_signed(mean)} ({_signed(mean - half)}, {_signed(mean + half)})'


def _signed(value: float) -> str:
    return f'{round(value, 2) + 0.0:+.2f}'  # The sum turns -0.0 into 0.0.
