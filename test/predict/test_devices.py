"""The predictor on a device that, like MPS, has no float64 and no CSR."""
import tempfile
from pathlib import Path

import pytest
import torch

from pretend_device import DEVICE, on_pretend_device, without_float64
from reference import assert_near
from towns import answers, changed, quick, towns


@pytest.mark.parametrize('task', ['classes', 'numbers'])
@on_pretend_device
def test_data_and_networks_on_the_device(task, monkeypatch):
    asked = []

    def generator(device='cpu', make=torch.Generator):
        asked.append(torch.device(device).type)
        return make()  # The device has none of its own.

    data = towns(task, width=200)
    data.x[:, 3:] = data.x[:, 3:] > 2  # Words, which a CPU keeps in CSR.
    data.edge_index, state = data.edge_index[:, 9:], torch.get_rng_state()
    monkeypatch.setattr(torch, 'Generator', generator)
    monkeypatch.setattr('torch_geometric_tgcn.train.loop._adam',
                        lambda model, lr, _: torch.optim.Adam(
                            model.parameters(), lr))  # It has no fused one.
    with without_float64():
        moved = changed(data).to(DEVICE)
        model = quick(task, budget=0.1, device=DEVICE).fit(moved)
        found, score = answers(model, moved), model.score(moved)
    assert DEVICE in asked and torch.get_rng_state().equal(state)
    assert moved.x.device.type == DEVICE and score > 0.8
    assert_near(found, answers(model.set_params(device='cpu'), data), 1e-4)


@pytest.mark.parametrize('task', ['classes', 'numbers'])
@on_pretend_device
def test_the_default_device_changes_nothing(task):
    data = changed(towns(task), val_mask=None)
    usual = quick(task).fit(data)
    with torch.device(DEVICE), tempfile.TemporaryDirectory() as folder:
        quick(task).fit(data).save(Path(folder) / 'model')
        model = type(usual).load(Path(folder) / 'model')
        found = model.predict(data), model.score(data), model.summary()
    assert found[0].equal(usual.predict(data))
    assert found[1:] == (usual.score(data), usual.summary())
