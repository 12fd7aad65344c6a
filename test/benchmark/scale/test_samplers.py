"""The parts of the scripts that need a sampler."""
import sys
from dataclasses import replace

import pytest

from common.settings import Settings
from scale.sampling import on_samples, on_whole_graph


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


def test_sampling_is_close_to_the_whole_graph(torch_sparse, tmp_path):
    whole = Settings('Digits', 'type2', epochs=100)
    sampled = replace(whole, options={'normalize': False})
    assert on_samples(sampled, tmp_path, 0, 10, True)['test'] == pytest.approx(
        on_whole_graph(whole, tmp_path, 0)['test'], abs=2)
