import copy
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import get_num_hops, grid, remove_self_loops

from reference import (
    adjacency,
    assert_near,
    awkward_graph,
    expected_of_deep_net,
    make_deep_net,
    random_graph,
)
from torch_geometric_tgcn import DeepTaylorNet, train
from torch_geometric_tgcn.nn.models import inference
from torch_geometric_tgcn.transforms import (
    RandomWalkMatrix,
    RescaleSampled,
    SparseFeatures,
)

CHECKPOINTS = Path(__file__).parents[2] / 'checkpoints'


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(inference, 'BATCH_SIZE', 7)
    x, edge_index, edge_weight = random_graph(30, 45)
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight)


def inputs_of(data):
    return data.x, data.edge_index, data.edge_weight


@pytest.mark.parametrize('options', [
    {}, {'matrix': 'gcn'}, {'matrix': 'pagerank'}, {'norm': 'layer_norm'},
    {'flow': 'target_to_source'}])
def test_is_its_formula(options):
    x, edge_index, weight = awkward_graph()
    x = x * torch.tensor([1e4, 1e-3, 1]) + torch.tensor([0, 0, 5])
    model = make_deep_net(x, **options)
    inputs = (x, edge_index, weight.requires_grad_())
    out = model(*inputs)
    wanted = expected_of_deep_net(model, *inputs, **options)
    assert_near(out, wanted)
    for pair in zip(*(torch.autograd.grad(y.square().sum(),
                                          [weight, *model.parameters()])
                      for y in (out, wanted)), strict=True):
        assert_near(*pair)
    assert_near(model.inference(Data(x, edge_index, edge_weight=weight)),
                wanted)


def test_signed_weights(data):
    data.edge_weight *= torch.tensor([1, -4, 2]).repeat(15)
    model = make_deep_net(data.x, matrix='adjacency')
    assert_near(model(*inputs_of(data)),
                expected_of_deep_net(model, *inputs_of(data), 'adjacency'))


@pytest.mark.parametrize('in_channels', [3, -1])
@pytest.mark.parametrize('assign', [False, True])
def test_reference_checkpoint(in_channels, assign):
    saved = torch.load(CHECKPOINTS / 'deep_net.pt')
    state = saved['state_dict']
    for _ in range(2):  # As stored, and saved again.
        model = DeepTaylorNet(in_channels, 5, 4, num_layers=2)
        model.load_state_dict(state, assign=assign)
        assert_near(model.eval()(*saved['inputs']), saved['output'])
        state = model.state_dict()


def test_a_checkpoint_without_lin1_serves_other_features():
    saved = torch.load(CHECKPOINTS / 'deep_net.pt')
    state, (x, *graph) = saved['state_dict'], saved['inputs']
    del state['lin1.weight']
    model = DeepTaylorNet(2, 5, 4, num_layers=2, dropout=0)
    model.load_state_dict(state, strict=False)
    assert_near(model(x[:, :2], *graph),
                expected_of_deep_net(model, x[:, :2], *graph))


def test_formats_and_recorded_programs():
    x, edge_index, weight = inputs = awkward_graph()
    model = make_deep_net(x)
    wanted = expected_of_deep_net(model, *inputs)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (6, 6))
    assert_near(model(x.to_sparse_csr(), adj_t), wanted)
    assert_near(model(x.expand(2, 6, 3), edge_index, weight)[1], wanted)
    for program in (torch.jit.script(model), copy.deepcopy(model),
                    torch.export.export(model, inputs).module()):
        assert_near(program(*inputs), wanted)
    with torch.autocast('cpu'):
        assert_near(model(*inputs), wanted, 3e-2)
    assert_near(model.double()(x.double(), edge_index, weight), wanted, 1e-6)
    assert_near(model.half()(x.half(), edge_index, weight), wanted, 1e-2)


def test_trains_compiled_on_graphs_of_any_size():
    model = make_deep_net(torch.ones(1, 3), dropout=0).train()
    program = torch.compile(model, fullgraph=True, dynamic=True,
                            backend='aot_eager')
    for inputs in (awkward_graph(), random_graph(30, 45)):
        model.feature_scale.reset_parameters()
        out, wanted = program(*inputs), expected_of_deep_net(model, *inputs)
        assert_near(out, wanted)
        assert_near(*(torch.autograd.grad(y.square().sum(),
                                          model.lin1.weight)[0]
                      for y in (out, wanted)))


def test_sparse_features_give_the_dense_result(data):
    x = (torch.rand(30, 4000) < 0.01).float()
    model = make_deep_net(x)
    wanted = model(x, data.edge_index, data.edge_weight)
    wrapped = SparseFeatures()(Data(x=x)).x
    assert type(wrapped) is not torch.Tensor
    for data.x in (x.to_sparse(), x.to_sparse_csr(), wrapped):
        assert_near(model(*inputs_of(data)), wanted)
        assert_near(model.inference(data), wanted)


def test_a_batch_gives_each_graph_its_own_output(data):
    x, edge_index, weight = awkward_graph()
    graphs = [data, Data(9 * x, edge_index, edge_weight=weight)]
    model, batch = make_deep_net(data.x), Batch.from_data_list(graphs)
    wanted = torch.cat([model(*inputs_of(graph)) for graph in graphs])
    assert_near(model(*inputs_of(batch)), wanted)
    assert_near(model.inference(batch), wanted)


@pytest.mark.parametrize('normalize', [False, True])
def test_a_sample_with_the_whole_graphs_degrees(data, normalize, torch_sparse):
    model = make_deep_net(data.x, normalize=normalize)
    wanted = expected_of_deep_net(model, *inputs_of(data))
    data.degree = adjacency(data.edge_index, data.edge_weight, 30).sum(dim=1)
    loader = NeighborLoader(data if normalize else RandomWalkMatrix()(data),
                            [-1] * model.num_hops, batch_size=4,
                            transform=None if normalize else RescaleSampled())
    assert_near(torch.cat([
        model(*inputs_of(batch), batch.degree)[:batch.batch_size]
        for batch in loader]), wanted)
    assert_near(model.inference(loader), wanted)


def test_a_written_matrix_needs_its_degrees(data):
    model = make_deep_net(data.x, normalize=False)
    ready = RandomWalkMatrix()(data)
    wanted = expected_of_deep_net(model, *inputs_of(data))
    assert_near(model(*inputs_of(ready), ready.degree), wanted)
    assert_near(model.inference(ready), wanted)
    with pytest.raises(ValueError, match='normalise again'):
        make_deep_net(data.x).inference(ready)
    with pytest.raises(ValueError, match='each of the 30 nodes'):
        model(*inputs_of(ready), ready.degree[:1])
    ready.degree = torch.ones(31)
    with pytest.raises(ValueError, match='each of the 30 nodes'):
        model.inference(ready)
    del ready.degree
    for call in (lambda: model(*inputs_of(ready)),
                 lambda: model.inference(ready)):
        with pytest.raises(ValueError, match='data.degree'):
            call()


def test_inference_shows_the_weights_one_batch_at_a_time(data, monkeypatch):
    model, sizes = make_deep_net(data.x), []
    for cls in (type(model.lin1), type(model.lin2), type(model.norm),
                type(model.feature_scale)):
        def forward(self, x, forward=cls.forward):
            sizes.append(len(x))
            return forward(self, x)

        monkeypatch.setattr(cls, 'forward', forward)
    assert not model.inference(data).requires_grad
    assert max(sizes) == 7
    with pytest.raises(RuntimeError, match='eval'):
        model.train().inference(data)


@pytest.mark.parametrize('key, place, value, error, message', [
    ('x', (20, 1), torch.nan, ValueError, 'node 20, column 1'),
    ('edge_index', (1, 3), 30, IndexError, 'too large'),
    ('edge_weight', 3, torch.nan, ValueError, "'edge_weight'.*not finite")])
def test_bad_data(data, key, place, value, error, message):
    model = make_deep_net(data.x)
    data[key][place] = value
    with pytest.raises(error, match=message):
        model(*inputs_of(data))
    with pytest.raises(error, match=message):
        model.inference(data)


@pytest.mark.parametrize('width, option, is_dropped', [
    (49, None, False), (50, None, True), (3, 0.5, True), (50, 0, False)])
def test_only_wide_features_are_dropped_by_default(data, width, option,
                                                   is_dropped):
    model = DeepTaylorNet(-1, 5, 4, dropout=0, input_dropout=option)
    x = torch.eye(30, width)
    first, second = (model(x, data.edge_index) for _ in range(2))
    assert torch.equal(first, second) != is_dropped


@pytest.mark.parametrize('way', ['dense', 'batch', 'coo', 'csr', 'script',
                                 'compile'])
def test_numbers_and_common_categories_are_not_dropped_beside_words(way):
    nodes = torch.arange(600)
    x = torch.cat([torch.randn(600, 3), torch.eye(5)[nodes % 5],
                   torch.eye(60)[nodes % 60]], dim=1)
    dropout = DeepTaylorNet(68, 5, 4).input_dropout
    if way == 'script':
        dropout = torch.jit.script(dropout)
    elif way == 'compile':
        dropout = torch.compile(dropout, fullgraph=True, backend='aot_eager')
    out = dropout({'batch': x.view(2, 300, 68), 'coo': x.to_sparse(),
                   'csr': x.to_sparse_csr()}.get(way, x))
    out = out.to_dense().view_as(x)
    assert out[:, :8].equal(x[:, :8])
    words = out[:, 8:][x[:, 8:] != 0]
    assert words.unique().tolist() == [0, 2] and 0.8 < words.mean() < 1.2


def test_starts_and_resets_to_blocks_that_do_nothing(data):
    used = make_deep_net(data.x)
    used.reset_parameters()
    assert not used.feature_scale.is_measured
    for model in (used, DeepTaylorNet(3, 5, 4, num_layers=2).eval()):
        assert_near(*(model(data.x, edges, degree=torch.ones(30))
                      for edges in (data.edge_index, data.edge_index[:, :0])))
        assert model.num_hops == get_num_hops(model) == 2


def test_learns_what_a_node_alone_cannot_tell():
    """The number of marked neighbours on a grid, from a mean and a degree."""
    edge_index, _ = remove_self_loops(grid(15, 15)[0])
    edge_index = edge_index[:, torch.rand(edge_index.size(1)) < 0.6]
    x, part = torch.randint(2, (225, 1)).float(), torch.randperm(225) % 4
    data = Data(x=1000 * x, edge_index=edge_index, train_mask=part < 2,
                val_mask=part == 2, test_mask=part == 3,
                y=adjacency(edge_index, None, 225) @ x.double())
    model = DeepTaylorNet(1, 16, 1, num_layers=2, dropout=0.2)
    assert train.fit(model, data, task='regression',
                     epochs=150).test_score > 0.9


@pytest.mark.parametrize('options, message', [
    ({'num_layers': 0}, 'at least 1'), ({'hidden_channels': 1}, 'at least 2'),
    ({'norm': 'graph_norm'}, 'batch_norm, layer_norm'),
    ({'dropout': 2}, 'dropout'), ({'K': 3}, 'no option.*K'),
    ({'in_channels': (3, 3)}, 'bipartite'),
    ({'matrix': 'laplacian', 'normalize': False}, 'ignored')])
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DeepTaylorNet(**{'in_channels': 3, 'hidden_channels': 5,
                         'out_channels': 4, **options})
