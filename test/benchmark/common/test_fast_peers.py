from pathlib import Path

import pytest
import torch

from common import training
from common.models import settings_for
from reference import assert_near


@pytest.mark.parametrize('model, K', [('gcn', 2), ('appnp', 2), ('gcnii', 2),
                                      ('cheb', 1), ('cheb', 3)])
def test_fast_peers_equal_pygs(model, K):
    settings = settings_for('Digits', model, 'random', K=K, hidden=8)
    results = []
    for fast_peers in (False, True):
        net, data = training.prepare(settings, Path(), 0, 0,
                                     fast_peers=fast_peers)
        out = net.eval()(data.x, data.edge_index)
        results.append([out, *torch.autograd.grad(out.square().mean(),
                                                  list(net.parameters()))])
    for pair in zip(*results, strict=True):
        assert_near(*pair)
