"""Other tests prove nothing unless the pretend device keeps its rules."""
import copy

import pytest
import torch

from pretend_device import (
    DEVICE,
    on_pretend_device,
    recording,
    without_float64,
)
from reference import assert_near, awkward_graph, expected, make_layer


@on_pretend_device
def test_refusals():
    x = torch.tensor([1.0, 2.0], device=DEVICE)
    assert (x.double() * torch.tensor(2))[torch.tensor([1])].tolist() == [4]
    for mix in (lambda: x + torch.ones(2), lambda: torch.ones(2)[x > 1]):
        with pytest.raises(RuntimeError, match='device'):
            mix()
    with pytest.raises((TypeError, RuntimeError)):
        x.numpy()
    with without_float64():
        for widen in (x.double, lambda: torch.ones(1).double().to(DEVICE)):
            with pytest.raises(TypeError, match='float64'):
                widen()
        assert x.cpu().double().tolist() == [1, 2]


@on_pretend_device
def test_log():
    x = torch.arange(4, device=DEVICE)
    with recording() as log:
        assert x.view(2, 2).sum().item() == 6
        assert x[x > 1].tolist() == [2, 3]
    assert log.ops[:3] == ['sum', '_local_scalar_dense', 'gt']
    assert log.read_backs == ['_local_scalar_dense', 'index', '_to_copy']


@on_pretend_device
def test_values_and_gradients(kind):
    layer, inputs = make_layer(kind), awkward_graph()
    moved = copy.deepcopy(copy.deepcopy(layer).to(DEVICE))
    out = moved(*(tensor.to(DEVICE) for tensor in inputs))
    wanted = expected(layer, *inputs)
    assert out.device.type == DEVICE
    assert_near(out, wanted)
    (out.sum().cpu() + wanted.sum()).backward()
    for ours, theirs in zip(moved.parameters(), layer.parameters(),
                            strict=True):
        assert_near(ours.grad, theirs.grad)


@on_pretend_device
def divide(by, monkeypatch):
    monkeypatch.setenv('DIVISOR', str(by))
    assert 1 / by == 1


def test_only_failures_reach_this_process():
    divide(by=1)
    with pytest.raises(pytest.fail.Exception, match='ZeroDivisionError'):
        divide(by=0)
    assert not hasattr(torch, DEVICE)
