"""The parts of the scripts that need a sampler."""
import sys

import numpy as np
import pytest
from sampling import on_samples

from common.settings import Settings
from common.store import OURS, open_store


def test_training_on_samples_learns(torch_sparse, tmp_path):
    settings = Settings('Digits', 'type2', epochs=40,
                        options={'normalize': False})
    assert on_samples(settings, tmp_path, 0, 3, True)['test'] > 80


@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
def test_the_sampling_case_of_scale(torch_sparse, tmp_path):
    from scale import cases
    cases.write_graph(5000, tmp_path, tmp_path)
    result = cases.sampling(tmp_path)
    assert result['batches'] == 1
    assert result['seconds'] > 0


def test_stored_sampling_is_within_a_point_of_the_whole_graph():
    stored = open_store(OURS, 'scale', 'sampling.jsonl').items()
    whole, sampled = (np.mean([result['test'] for settings, result in stored
                               if settings['sampler'] == sampler])
                      for sampler in ([], [10, True]))
    assert sampled > whole - 1
