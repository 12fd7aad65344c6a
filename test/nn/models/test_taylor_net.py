import copy
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import APPNP
from torch_geometric.utils import add_self_loops, get_num_hops, to_undirected

from reference import (
    assert_near,
    awkward_graph,
    expected_of_net,
    make_net,
    neighbor_matrix,
    random_graph,
)
from torch_geometric_tgcn import TaylorNet, spectral, train
from torch_geometric_tgcn.transforms import NeighborMatrix

CHECKPOINTS = Path(__file__).parents[2] / 'checkpoints'


def test_is_its_formula():
    inputs = awkward_graph()
    model = make_net(inputs[0])
    out, wanted = model(*inputs), expected_of_net(model, *inputs)
    assert_near(out, wanted)
    for pair in zip(*(torch.autograd.grad(y.square().sum(),
                                          list(model.parameters()))
                      for y in (out, wanted)), strict=True):
        assert_near(*pair)


@pytest.mark.parametrize('name', ['net.pt', 'net_format2.pt'])
@pytest.mark.parametrize('in_channels', [3, -1])
@pytest.mark.parametrize('assign', [False, True])
def test_reference_checkpoint(name, in_channels, assign):
    saved = torch.load(CHECKPOINTS / name)
    state = saved['state_dict']
    for _ in range(2):  # As stored, and saved again.
        model = TaylorNet(in_channels, 5, 4, K=3, teleport=0.5, theta_scale=7)
        torch.nn.ModuleDict({'net': model}).load_state_dict(
            {f'net.{key}': value for key, value in state.items()},
            assign=assign)
        assert_near(model.eval()(*saved['inputs']), saved['output'])
        state = model.state_dict()


def test_format_1_that_only_saw_evaluation_mode_keeps_its_outputs():
    saved = torch.load(CHECKPOINTS / 'net_unmeasured.pt')
    model, twin = (TaylorNet(3, 5, 4, K=3).eval() for _ in range(2))
    model.load_state_dict(saved['state_dict'])
    twin.load_state_dict(model.state_dict())
    for program in (model, twin, torch.jit.script(model)):
        assert_near(program(*saved['inputs']), saved['output'])


def test_format_1_trains_on_with_its_columns_as_they_were():
    saved = torch.load(CHECKPOINTS / 'net.pt')
    model = TaylorNet(3, 5, 4, K=3, dropout=0, input_dropout=0)
    model.load_state_dict(saved['state_dict'])
    x, *graph = saved['inputs']
    for unit in (1, 1000):
        assert_near(model(unit * x, *graph), saved['output'])


def test_format_1_that_never_trained_measures_its_columns():
    saved = torch.load(CHECKPOINTS / 'net.pt')
    saved['state_dict']['feature_scale.running_length'].zero_()
    model = TaylorNet(3, 5, 4, K=3, dropout=0, input_dropout=0)
    model.load_state_dict(saved['state_dict'])
    assert_near(model(*saved['inputs']),
                expected_of_net(model, *saved['inputs']))


@pytest.mark.parametrize('name', ['in_channels', 'hidden_channels',
                                  'out_channels', 'K'])
def test_a_size_refuses_a_write(name):
    model = TaylorNet(3, 5, 4)
    setattr(model, name, getattr(model, name))
    with pytest.raises(AttributeError, match=f"'{name}' is fixed"):
        setattr(model, name, 2)
    with pytest.raises(AttributeError):
        model.num_hops = 2


@pytest.mark.parametrize('name', ['hidden_filter', 'output_filter'])
def test_theta_refuses_a_write(name):
    layer = getattr(TaylorNet(3, 5, 4), name)
    zeros = torch.zeros_like(layer.raw_theta)
    for write in (lambda: layer.theta.data.zero_(),
                  lambda: torch.nn.init.ones_(layer.theta[1]),
                  lambda: setattr(layer, 'theta', zeros),
                  lambda: setattr(layer, 'theta', torch.nn.Parameter(zeros))):
        with pytest.raises((AttributeError, RuntimeError), match='raw_theta'):
            write()
    layer.theta.sum().backward()
    assert_near(layer.raw_theta.grad, zeros + layer.theta_scale)


def test_two_calls_survive_a_broadcast_of_the_buffers():
    """``DistributedDataParallel`` writes to them before each call."""
    x, edge_index, _ = awkward_graph()
    model = make_net(x, dropout=0, input_dropout=0).train()
    wanted, = torch.autograd.grad(model(x, edge_index).sum(), model.bias)
    first = model(x, edge_index)
    for buffer in model.buffers():
        buffer.copy_(buffer.clone())
    (first + model(x, edge_index)).sum().backward()
    assert_near(model.bias.grad, 2 * wanted)


def test_starts_without_the_graph():
    x, edge_index, _ = awkward_graph()
    model = TaylorNet(3, 5, 4).eval()
    assert_near(model(x, edge_index), model(x, edge_index[:, :0]))
    assert model.num_hops == get_num_hops(model) == 17


def test_can_start_as_appnp():
    x, edge_index, _ = random_graph(20, 60)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    layer = TaylorNet(3, 5, 3, teleport=0.2, matrix='gcn').output_filter
    assert_near(layer(x, edge_index) / layer.theta.sum(),
                APPNP(16, 0.2)(x, edge_index))


@pytest.mark.parametrize('sparse', [False, True])
def test_training_ignores_units_and_self_loops(sparse):
    def fitted(x, edge_index):
        torch.manual_seed(1)
        data = Data(x=x.to_sparse_csr() if sparse else x, y=y,
                    edge_index=edge_index, train_mask=y >= 0, val_mask=y >= 0)
        model = TaylorNet(3, 8, 2)
        train.fit(model, data, epochs=5)
        return model.train()(data.x, edge_index)

    x, edge_index, _ = random_graph(20, 60)
    y = torch.arange(20) % 2
    assert_near(fitted(x * torch.tensor([1e4, 1e-3, 1]) + torch.eye(3)[2] * 50,
                       add_self_loops(edge_index)[0]),
                fitted(x, edge_index), 1e-4)


@pytest.mark.parametrize('is_trained', [False, True])
def test_evaluation_does_not_depend_on_other_graphs(is_trained):
    x, edge_index, _ = awkward_graph()
    model = make_net(x) if is_trained else TaylorNet(3, 5, 4).eval()
    before = copy.deepcopy(model.state_dict())
    with torch.set_grad_enabled(is_trained):
        assert_near(model(torch.cat([x, 100 * x]), edge_index)[:6],
                    model(x, edge_index))
    torch.testing.assert_close(model.state_dict(), before)


def test_reset_and_lazy_width():
    x, edge_index, _ = awkward_graph()
    model = make_net(x)
    model.reset_parameters()
    lazy = TaylorNet(-1, 5, 4, K=3)
    with torch.no_grad():
        lazy.eval()(x, edge_index)
    for name, value in lazy.state_dict().items():
        if not name.startswith('lin'):
            assert torch.equal(model.state_dict()[name], value), name


def test_reset_forgets_a_checkpoints_start():
    model, new = (TaylorNet(3, 5, 4, theta_scale=2) for _ in range(2))
    model.load_state_dict(TaylorNet(3, 5, 4, teleport=0.1).state_dict())
    model.reset_parameters()
    torch.testing.assert_close(model.output_filter.state_dict(),
                               new.output_filter.state_dict())


def test_formats_and_recorded_programs():
    x, edge_index, weight = inputs = awkward_graph()
    model = make_net(x)
    wanted = expected_of_net(model, *inputs)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (6, 6))
    assert_near(model(x.to_sparse(), adj_t), wanted)
    assert_near(model(x.expand(2, 6, 3), edge_index, weight)[1], wanted)
    for program in (
            torch.jit.script(model), copy.deepcopy(model),
            torch.export.export(model, inputs).module(),
            torch.compile(model, fullgraph=True, backend='aot_eager')):
        assert_near(program(*inputs), wanted)
    with torch.autocast('cpu'):
        assert_near(model(*inputs), wanted, 3e-2)
    assert_near(model.double()(x.double(), edge_index, weight), wanted, 1e-6)


@pytest.mark.parametrize('way', ['compile', 'script', 'export', 'grad',
                                 'vmap', 'ensemble'])
def test_the_first_training_call_measures_however_it_runs(way):
    x, edge_index, _ = awkward_graph()
    x = 300 * x + 1000
    model = make_net(x, dropout=0, input_dropout=0).train()
    wanted = expected_of_net(model, x, edge_index)
    slope, = torch.autograd.grad(wanted.sum(), model.bias)
    model.feature_scale.reset_parameters()

    def call(state, x):
        return torch.func.functional_call(model, state, (x, edge_index))

    if way == 'grad':
        assert_near(torch.func.grad(
            lambda bias: call({'bias': bias}, x).sum())(model.bias), slope)
    elif way == 'vmap':
        assert_near(torch.vmap(call, (None, 0))({}, x[None])[0], wanted)
    elif way == 'ensemble':
        states = torch.func.stack_module_state([model, model])
        assert_near(torch.vmap(call)(states, torch.stack([x, x / 9]))[1],
                    wanted)
        model.load_state_dict(model.state_dict() | {
            name: value[0] for name, value in states[1].items()})
    else:
        program = {
            'script': lambda: torch.jit.script(model),
            'export': lambda: torch.export.export(
                model, (x, edge_index)).module(),
            'compile': lambda: torch.compile(model, fullgraph=True,
                                             backend='aot_eager')}[way]()
        program(x, edge_index).sum().backward()
        assert_near(model.bias.grad, slope)
    assert_near(model.eval()(x, edge_index), wanted)


@pytest.mark.parametrize('way', ['eager', 'compile', 'script', 'loaded'])
def test_training_in_evaluation_mode_is_training_without_dropout(way):
    x, edge_index, _ = awkward_graph()
    x, y = 300 * x + 1000, torch.arange(6) % 4
    usual = TaylorNet(3, 5, 4, K=3, dropout=0, input_dropout=0)
    model = copy.deepcopy(usual).eval()
    if way == 'loaded':
        model.load_state_dict(dict(usual.state_dict()))
    elif way == 'script':
        model = torch.jit.script(model)
    elif way == 'compile':
        model = torch.compile(model, fullgraph=True, backend='aot_eager')
    for net in (usual, model):
        optimizer = torch.optim.SGD(net.parameters(), 0.5)
        for _ in range(5):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(x, edge_index), y).backward()
            optimizer.step()
    for other in (x, 2 * x):  # Later calls measure nothing.
        assert_near(model(other, edge_index), usual.eval()(other, edge_index),
                    1e-4)


def test_a_checkpoint_that_learnt_unscaled_features_keeps_them():
    x, edge_index, _ = awkward_graph()
    old, model = TaylorNet(3, 5, 4).eval(), TaylorNet(3, 5, 4).eval()
    for buffer in old.feature_scale.buffers():
        buffer.zero_()
    model.load_state_dict(old.state_dict())
    with torch.no_grad():
        wanted = old(100 * x, edge_index)
    assert torch.equal(model(100 * x, edge_index), wanted)


def test_on_a_written_matrix():
    x, edge_index, weight = awkward_graph()
    model = make_net(x, normalize=False)
    data = NeighborMatrix()(Data(x=x, edge_index=edge_index,
                                 edge_weight=weight))
    assert_near(model(x, data.edge_index, data.edge_weight),
                expected_of_net(model, x, edge_index, weight))


def test_the_neighbor_matrix_drops_no_edge_and_amplifies_nothing():
    _, edge_index, weight = awkward_graph()
    data = NeighborMatrix()(Data(edge_index=edge_index, edge_weight=weight,
                                 num_nodes=6))
    assert torch.equal(data.edge_weight > 0, edge_index[0] != edge_index[1])
    assert torch.linalg.matrix_norm(neighbor_matrix(edge_index, weight, 6),
                                    2) < 1 + 1e-12


def test_the_response_shows_the_learned_filter():
    layer = make_net(torch.ones(1, 3)).output_filter
    assert_near(spectral.frequency_response(layer, torch.ones(1))[0],
                (layer.theta_start + layer.theta_scale *
                 layer.raw_theta).sum())


@pytest.mark.parametrize('same_class, at_least', [(0.9, 0.9), (0.5, 0.65),
                                                  (0.1, 0.9)])
def test_one_setting_serves_each_kind_of_graph(same_class, at_least):
    """The features alone allow an accuracy of 0.71."""
    y = torch.arange(600) % 2
    source, target = torch.randint(600, (2, 3000))
    differs = (torch.rand(3000) > same_class).long()
    target = target - y[target] + (y[source] + differs) % 2
    part = torch.randperm(600) % 3
    data = Data(x=torch.randn(600, 20) + 0.25 * (y[:, None] - 0.5), y=y,
                edge_index=to_undirected(torch.stack([source, target])),
                train_mask=part == 0, val_mask=part == 1, test_mask=part == 2)
    assert train.fit(TaylorNet(20, 32, 2), data,
                     epochs=80).test_score > at_least


@pytest.mark.parametrize('options, message', [
    ({'K': -1}, "'K'"), ({'teleport': 2}, 'teleport'),
    ({'theta_scale': float('nan')}, 'theta_scale'),
    ({'dropout': 2}, 'dropout'), ({'num_layers': 3}, 'no option.*num_layers'),
    ({'in_channels': (3, 3)}, 'bipartite'),
    ({'matrix': 'laplacian', 'normalize': False}, 'ignored')])
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TaylorNet(hidden_channels=5, out_channels=4,
                  **{'in_channels': 3, **options})


@pytest.mark.parametrize('name', ['net.pt', 'net_format2.pt'])
@pytest.mark.parametrize('in_channels', [2, -1])
def test_a_checkpoint_without_lin1_serves_other_features(name, in_channels):
    saved = torch.load(CHECKPOINTS / name)
    state, (x, *graph) = saved['state_dict'], saved['inputs']
    with pytest.raises(RuntimeError, match='size mismatch'):
        TaylorNet(2, 5, 4, K=3).load_state_dict(state, strict=False)
    del state['lin1.weight']
    model = TaylorNet(in_channels, 5, 4, K=3, dropout=0, input_dropout=0)
    model.load_state_dict(state, strict=False)
    assert torch.equal(model.bias, state['bias'])
    assert_near(model(x[:, :2], *graph),
                expected_of_net(model, x[:, :2], *graph))
