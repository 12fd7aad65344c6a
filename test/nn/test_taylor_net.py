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


def test_is_its_formula():
    inputs = awkward_graph()
    model = make_net(inputs[0])
    out, wanted = model(*inputs), expected_of_net(model, *inputs)
    assert_near(out, wanted)
    for pair in zip(*(torch.autograd.grad(y.square().sum(),
                                          list(model.parameters()))
                      for y in (out, wanted)), strict=True):
        assert_near(*pair)


def test_reference_checkpoint():
    saved = torch.load(Path(__file__).parents[1] / 'checkpoints' / 'net.pt')
    model = TaylorNet(3, 5, 4, K=3, teleport=0.5, theta_scale=7).eval()
    model.load_state_dict(saved['state_dict'])
    assert_near(model(*saved['inputs']), saved['output'])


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
        return model.train()(data.x, edge_index), model.feature_scale

    x, edge_index, _ = random_graph(20, 60)
    y = torch.arange(20) % 2
    (out, scale), (other, _) = (fitted(x, edge_index),
                                fitted(1e4 * x, add_self_loops(edge_index)[0]))
    assert_near(other, out, 1e-4)
    assert_near(scale.running_length, x.square().sum(dim=1).mean().sqrt())


def test_evaluation_does_not_depend_on_other_graphs():
    x, edge_index, _ = awkward_graph()
    model = make_net(x)
    before = copy.deepcopy(model.state_dict())
    assert_near(model(torch.cat([x, 100 * x]), edge_index)[:6],
                model(x, edge_index))
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize('value', [0.0, float('nan')])
def test_a_useless_batch_leaves_the_scale(value):
    x, edge_index, _ = awkward_graph()
    model = make_net(x)
    wanted = model(x, edge_index)
    out = model.train()(torch.full_like(x, value), edge_index)
    assert out.isfinite().all() == (value == 0)
    assert_near(model.eval()(x, edge_index), wanted)


def test_reset_and_lazy_width():
    x, edge_index, _ = awkward_graph()
    model = make_net(x)
    model.reset_parameters()
    lazy = TaylorNet(-1, 5, 4, K=3)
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


def test_evaluation_measures_the_units_if_training_could_not():
    x, edge_index, _ = awkward_graph()
    model = TaylorNet(3, 5, 4, dropout=0, input_dropout=0)
    assert_near(model.eval()(300 * x, edge_index),
                model.train()(300 * x, edge_index))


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


def test_trains_compiled_and_under_torch_func():
    x, edge_index, _ = awkward_graph()
    model = make_net(x, dropout=0, input_dropout=0).train()
    wanted, = torch.autograd.grad(model(x, edge_index).sum(), model.bias)
    program = torch.compile(model, fullgraph=True, backend='aot_eager')
    assert_near(torch.autograd.grad(program(x, edge_index).sum(),
                                    model.bias)[0], wanted)
    assert_near(torch.func.grad(lambda bias: torch.func.functional_call(
        model, {'bias': bias}, (x, edge_index)).sum())(model.bias), wanted)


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
