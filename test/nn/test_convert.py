import copy
import re
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import (
    GCN,
    GCNConv,
    Linear,
    MeanAggregation,
    Sequential,
)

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


def assigning(path, value):
    owner, _, name = path.rpartition('.')
    return lambda conv: setattr(conv.get_submodule(owner), name, value)


def doubled(module, inputs, out):
    return 2 * out


def hook_a_lazy_lin(conv):
    conv.lin = Linear(-1, 4, bias=False)
    conv.lin.register_forward_hook(doubled)


@pytest.mark.parametrize('convert', [
    TaylorConv.from_gcn, lambda conv: convert_gcn(torch.nn.Sequential(conv))])
@pytest.mark.parametrize('change, message', [
    *[(assigning(path, lambda x, *_, **__: x), path.split('.')[-1])
      for path in ['forward', 'propagate', 'message', 'aggregate', 'update',
                   'message_and_aggregate', 'lin.forward',
                   'aggr_module.forward']],
    (assigning('lin', torch.nn.Identity()), 'Identity'),
    (assigning('lin', Linear(3, 4)), 'lin.bias'),
    (assigning('aggr_module', MeanAggregation()), 'MeanAggregation'),
    (assigning('norm', torch.nn.LayerNorm(4)), 'norm'),
    (lambda conv: conv.register_buffer('scale', torch.ones(1)), 'scale'),
    (lambda conv: conv.aggr_module.register_forward_hook(doubled), 'hooks'),
    (hook_a_lazy_lin, 'hooks'),
    (lambda conv: parametrizations.weight_norm(conv.lin), 'Parametrized'),
    (lambda conv: prune.l1_unstructured(conv.lin, 'weight', 0.5), 'hooks'),
    (lambda conv: set_masks(conv, torch.rand(10), awkward_graph()[1]), 'mask'),
])
def test_refuses_a_changed_layer(convert, change, message):
    change(conv := trained())
    with pytest.raises((TypeError, ValueError), match=message):
        convert(conv)


@pytest.mark.parametrize('change', [
    lambda conv: clear_masks(set_masks(conv, torch.rand(10),
                                       awkward_graph()[1]) or conv),
    assigning('decomposed_layers', 2),
    assigning('lin', Linear(3, 5, bias=False)),
    assigning('activation', torch.relu),
])
def test_keeps_the_outputs_after_a_harmless_change(change):
    x, edge_index, _ = awkward_graph()
    change(conv := trained(bias=False))
    assert_near(convert_gcn(copy.deepcopy(conv))(x, edge_index),
                conv(x, edge_index))


@pytest.mark.parametrize('convert', [TaylorConv.from_gcn, convert_gcn])
@pytest.mark.parametrize('in_channels', [3, -1])
@pytest.mark.parametrize('weight', [False, True])
@pytest.mark.parametrize('bias', [False, True])
@pytest.mark.parametrize('train_alpha', [None, False, True])
def test_alpha_is_frozen_with_the_weight(convert, in_channels, weight, bias,
                                         train_alpha):
    conv = GCNConv(in_channels, 4)
    conv.lin.weight.requires_grad, conv.bias.requires_grad = weight, bias
    options = {} if train_alpha is None else {'train_alpha': train_alpha}
    layer = convert(conv, **options)
    layer(*awkward_graph())
    assert layer.lin.weight.requires_grad == weight
    assert layer.bias.requires_grad == bias
    assert layer.raw_alpha.requires_grad == options.get('train_alpha', weight)
    layer.requires_grad_()
    assert layer.raw_alpha.requires_grad == options.get('train_alpha', True)


def test_each_layer_keeps_its_mode():
    model = GCN(3, 4, 2)
    model.convs[0].eval()
    first, second = convert_gcn(model).convs
    assert not any(module.training for module in first.modules())
    assert all(module.training for module in second.modules())


@pytest.mark.parametrize('in_channels', [3, -1])
def test_tied_weights_stay_tied(in_channels):
    x, edge_index, _ = awkward_graph()
    convs = [GCNConv(in_channels, 4), GCNConv(in_channels, 4)]
    convs[1].lin.weight = convs[0].lin.weight
    for layer in convert_gcn(torch.nn.ModuleList(convs)):
        assert layer.lin.weight is convs[0].lin.weight
        assert_near(layer(x, edge_index), convs[0](x, edge_index))


@pytest.mark.parametrize('optimizer', [
    'Adam(', 'AdamW(', 'SGD(momentum=0.9, params='])
def test_the_manuals_recipe_resumes_training(optimizer, tmp_path, monkeypatch):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(x, edge_index).sin().sum().backward()
        optimizer.step()

    page = Path(__file__).parents[2] / 'docs' / 'from_gcnconv.md'
    section = page.read_text(encoding='utf-8').split('## Resume')[1]
    *_, recipe = re.findall(r'```python\n(.*?)```', section.split('\n## ')[0],
                            re.DOTALL)
    x, edge_index = torch.randn(6, 8), awkward_graph()[1]
    peer = GCN(8, 16, num_layers=2)
    own = eval(f'torch.optim.{optimizer}peer.parameters(), lr=0.03)')
    for _ in range(3):
        step(peer, own)
    monkeypatch.chdir(tmp_path)
    torch.save({'model': peer.state_dict(), 'optimizer': own.state_dict()},
               'gcn.pt')

    names = {'torch': torch, 'GCN': GCN, 'convert_gcn': convert_gcn}
    exec(recipe.replace('Adam(', optimizer), names)
    model, resumed = names['model'], names['optimizer']
    step(peer, own)
    step(model, resumed)
    for name, wanted in peer.named_parameters():
        assert_near(model.get_parameter(name), wanted)
    assert all(conv.alpha != 0 for conv in model.convs)

    later = convert_gcn(GCN(8, 16, num_layers=2))
    later.load_state_dict(model.state_dict())
    plain = type(own)(later.parameters())
    plain.load_state_dict(copy.deepcopy(resumed.state_dict()))
    step(model, resumed)
    step(later, plain)
    torch.testing.assert_close(later.state_dict(), model.state_dict())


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
