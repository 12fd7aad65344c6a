from pathlib import Path

import pytest
import torch
from torch_geometric.nn import GCN, GCNConv, Sequential

from reference import assert_near, awkward_graph, expected
from torch_geometric_tgcn import TaylorConv, convert_gcn

OPTIONS = [{}, {'improved': True}, {'add_self_loops': False, 'improved': True},
           {'normalize': False, 'improved': True}, {'bias': False},
           {'flow': 'target_to_source'}, {'cached': True}]


def trained(**options):
    conv = GCNConv(3, 4, **options)
    for parameter in conv.parameters():
        parameter.data.normal_()
    return conv


@pytest.mark.parametrize('options', OPTIONS, ids=str)
@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('loops', [False, True])
def test_keeps_the_outputs(options, weighted, loops):
    x, edge_index, edge_weight = awkward_graph()
    keep = (edge_index[0] != edge_index[1]) | loops
    inputs = (x, edge_index[:, keep], edge_weight[keep] if weighted else None)
    conv = trained(**options)
    layer = TaylorConv.from_gcn(conv)
    assert_near(layer(*inputs), conv(*inputs))
    assert_near(torch.jit.script(layer)(*inputs), conv(*inputs))


@pytest.mark.parametrize('improved', [False, True])
@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
def test_keeps_the_outputs_on_a_sparse_matrix(improved, layout):
    x, edge_index, edge_weight = awkward_graph()
    adj_t = torch.sparse_coo_tensor(edge_index, edge_weight, (6, 6))
    adj_t = adj_t.coalesce().to_sparse(layout=layout)
    conv = trained(improved=improved)
    assert_near(TaylorConv.from_gcn(conv)(x, adj_t), conv(x, adj_t))


@pytest.mark.parametrize('improved', [False, True])
@pytest.mark.parametrize('weighted', [False, True])
def test_keeps_the_outputs_on_torch_sparse(improved, weighted, torch_sparse):
    x, edge_index, edge_weight = awkward_graph()
    adj_t = torch_sparse.SparseTensor.from_edge_index(
        edge_index, edge_weight if weighted else None, (6, 6))
    conv = trained(improved=improved)
    assert_near(TaylorConv.from_gcn(conv)(x, adj_t), conv(x, adj_t))


def test_copies_the_state():
    conv = trained().double().eval()
    conv.bias.requires_grad_(False)
    layer = TaylorConv.from_gcn(conv, shift_scale=1.0)
    assert layer.alpha.dtype == torch.float64
    assert not layer.training
    assert not layer.bias.requires_grad
    assert layer.shift_scale == 1
    layer.reset_parameters()
    assert conv.bias.all()


def test_lazy_layer():
    x, edge_index, _ = awkward_graph()
    conv = GCNConv(-1, 4)
    assert TaylorConv.from_gcn(conv)(x, edge_index).shape == (6, 4)
    out = conv(x, edge_index)
    assert_near(TaylorConv.from_gcn(conv)(x, edge_index), out)


def test_converts_a_model_that_goes_on_training():
    x, edge_index, _ = awkward_graph()
    shared = GCNConv(4, 4)
    call = 'x, edge_index -> x'
    model = Sequential('x, edge_index', [(GCN(3, 4, 2), call), (shared, call),
                                         (shared, call)])
    before = model(x, edge_index)
    assert convert_gcn(model) is model
    assert not any(isinstance(module, GCNConv) for module in model.modules())
    assert model[1] is model[2]
    assert model[1].lin.weight is shared.lin.weight
    out = model(x, edge_index)
    assert_near(out, before)
    out.square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert model[1].alpha != 0
    assert isinstance(convert_gcn(shared), TaylorConv)


def test_refuses_what_it_cannot_keep_and_changes_nothing():
    class Own(GCNConv):
        pass

    hooked = trained()
    hooked.register_message_forward_hook(lambda *_: None)
    for conv, message in [(Own(3, 4), 'plain'), (hooked, 'hooks'),
                          (trained(aggr='max'), 'aggr')]:
        model = torch.nn.ModuleList([trained(), conv])
        with pytest.raises((TypeError, ValueError), match=message):
            convert_gcn(model)
        assert type(model[0]) is GCNConv
    with pytest.raises(ValueError, match='change the outputs'):
        TaylorConv.from_gcn(trained(), matrix='random_walk')
    with pytest.raises(ValueError, match="no 'GCNConv'"):
        convert_gcn(torch.nn.Linear(1, 1))


@pytest.mark.parametrize('as_saved', [lambda state: state, dict])
def test_a_checkpoint_carries_the_rule_for_loops(as_saved):
    x, edge_index, _ = awkward_graph()
    conv, layer = trained(improved=True), TaylorConv(3, 4, improved=True)
    layer.load_state_dict(as_saved(TaylorConv.from_gcn(conv).state_dict()))
    assert_near(layer(x, edge_index), conv(x, edge_index))
    layer.load_state_dict(TaylorConv(3, 4, improved=True).state_dict())
    assert_near(layer(x, edge_index), expected(layer, x, edge_index, loop=2))


@pytest.mark.parametrize('name, build', [
    ('converted_v1', lambda: TaylorConv.from_gcn(trained(improved=True))),
    ('converted', lambda: TaylorConv(3, 4, improved=True))])
def test_reference_checkpoints(name, build):
    saved = torch.load(
        Path(__file__).parents[1] / 'checkpoints' / f'{name}.pt')
    layer = build()
    layer.load_state_dict(saved['state_dict'])
    assert_near(layer(*saved['inputs']), saved['output'])
