import pytest
import torch
from torch_geometric import transforms as T
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import torch_geometric_tgcn as tgcn
from reference import assert_near, expected, random_graph
from torch_geometric_tgcn.nn.models import inference
from torch_geometric_tgcn.transforms import GCNMatrix, RescaleSampled

CONVS = [(tgcn.TaylorConv, {}), (tgcn.NodeTaylorConv, {'num_nodes': 30}),
         (tgcn.SharedTaylorConv, {'K': 3}), (tgcn.FullTaylorConv, {'K': 2}),
         (tgcn.FullTaylorConv, {'K': 0}), (tgcn.AdaptiveTaylorConv, {})]


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(inference, 'BATCH_SIZE', 7)
    x, edge_index, edge_weight = random_graph(30, 90)
    return Data(x=x, edge_index=edge_index, edge_weight=edge_weight)


def make_model(conv=tgcn.TaylorConv, **options):
    model = tgcn.TaylorGCN(3, 5, 2, 4, conv=conv, dropout=0.5, **options)
    for parameter in model.parameters():
        parameter.data.uniform_(-1, 1)
    return model.eval()


def by_formula(model, data, matrix='gcn'):
    graph = (data.edge_index, data.edge_weight, matrix)
    hidden = expected(model.convs[0], data.x, *graph).relu()
    return expected(model.convs[1], hidden, *graph)


@pytest.mark.parametrize('conv, options', CONVS)
def test_is_exact(data, conv, options, matrix):
    model = make_model(conv, matrix=matrix, **options)
    out = model.inference(data)
    assert not out.requires_grad
    assert_near(out, by_formula(model, data, matrix))


@pytest.mark.parametrize('conv, options', CONVS)
def test_on_a_written_matrix_with_sparse_features(data, conv, options):
    model, ready = make_model(conv, normalize=False,
                              **options), GCNMatrix()(data)
    ready.x = ready.x.to_sparse()
    assert_near(model.inference(ready), by_formula(model, data))


@pytest.mark.parametrize('options', [
    {'jk': 'cat', 'norm': 'batch_norm'}, {'jk': 'lstm', 'norm': 'layer_norm'},
    {'jk': 'last', 'norm': 'graph_norm', 'act_first': True}, {'act': None}])
def test_norms_and_jumping_knowledge(data, options):
    model = make_model(**options)
    data.batch = torch.arange(30) // 10
    assert_near(model.inference(data),
                model(data.x, data.edge_index, data.edge_weight,
                      batch=data.batch))


@pytest.mark.parametrize('conv, options', CONVS)
def test_weights_see_one_batch_at_a_time(data, conv, options, monkeypatch):
    model, sizes = make_model(conv, **options), []
    for cls in (tgcn.nn.SparseInputLinear, torch.nn.ReLU):
        def forward(self, x, forward=cls.forward):
            sizes.append(len(x))
            return forward(self, x)

        monkeypatch.setattr(cls, 'forward', forward)
    model.inference(data)
    assert max(sizes) == 7


def test_subclasses_and_hooks_take_part(data):
    class Doubled(tgcn.TaylorConv):
        def forward(self, x, edge_index, edge_weight=None):
            return 2 * super().forward(x, edge_index, edge_weight)

    hooked = make_model()
    hooked.convs[0].register_forward_hook(lambda _, inputs, out: out + 1)
    centred = make_model()
    centred.convs[0].lin.register_forward_hook(
        lambda _, inputs, out: out - out.mean(dim=0))
    for model in (hooked, centred, make_model(Doubled)):
        assert_near(model.inference(data),
                    model(data.x, data.edge_index, data.edge_weight))


def test_takes_a_loader(data, torch_sparse):
    model = make_model(tgcn.FullTaylorConv, normalize=False)
    loader = NeighborLoader(GCNMatrix()(data), [2], batch_size=4, shuffle=True,
                            transform=RescaleSampled())
    assert_near(model.inference(loader, 'cpu', 'cpu', True, True),
                by_formula(model, data))
    model = make_model()
    loader = NeighborLoader(T.ToSparseTensor()(data), [-1], batch_size=4)
    assert_near(model.inference(loader), by_formula(model, data))
    for transform in (T.AddSelfLoops(), T.ToSparseTensor(attr='edge_attr')):
        with pytest.raises(ValueError,
                           match=f'skip.*{type(transform).__name__}'):
            model.inference(NeighborLoader(data, [-1], transform=transform))


def test_takes_a_graph_in_two_formats_at_once(data):
    model, both = make_model(), T.ToSparseTensor(remove_edge_index=False)(data)
    assert_near(model.inference(both), by_formula(model, data))


def test_refusals(data):
    with pytest.raises(RuntimeError, match='eval'):
        make_model().train().inference(data)
    with pytest.raises(TypeError, match='Data'):
        make_model().inference(data.x)
    with pytest.raises(ValueError, match='data.degree'):
        make_model(tgcn.AdaptiveTaylorConv, normalize=False).inference(data)
    with pytest.raises(ValueError, match='normalise again'):
        make_model().inference(GCNMatrix()(data))
    unclear = Data(x=data.x, edge_index=data.edge_index,
                   edge_attr=data.edge_weight)
    for graph in (unclear, T.ToSparseTensor()(unclear)):
        with pytest.raises(ValueError, match='edge_attr'):
            make_model().inference(graph)
    with pytest.raises(ValueError, match='beta holds 9'):
        make_model(tgcn.NodeTaylorConv, num_nodes=9).inference(data)
