import numpy as np
import pytest
import torch

from common import timing


def test_peak_memory():
    def step():
        for _ in range(3):
            torch.ones(10**6)
        np.ones(10**6)

    assert timing.peak_megabytes(step) == pytest.approx(12, abs=0.1)
