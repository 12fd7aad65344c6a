"""The parts of the scripts that need a sampler."""
import json
import sys

import numpy as np
import pytest

from harness import pages
from harness.store import Store


def test_the_sampling_script_learns(torch_sparse, run, tmp_path):
    run('sampling', '--dataset', 'Digits', '--quick', '--out', tmp_path)
    lines = (tmp_path / 'sampling.jsonl').read_text().splitlines()
    assert len(lines) == 4
    for record in map(json.loads, lines):
        if record['settings']['sampler']:
            assert record['result']['test'] > 20  # Chance is 10.


@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
def test_the_sampling_case_of_scale(torch_sparse, tmp_path):
    from scaling import cases
    cases.write_graph(5000, tmp_path, tmp_path)
    result = cases.sampling(tmp_path)
    assert result['batches'] == 1
    assert result['seconds'] > 0


def test_stored_sampling_is_within_a_point_of_the_whole_graph():
    stored = Store(pages.RESULTS / 'sampling.jsonl').items()
    whole, sampled = (np.mean([result['test'] for settings, result in stored
                               if settings['sampler'] == sampler])
                      for sampler in ([], [10, True]))
    assert sampled > whole - 1
