"""`SparseFeatures` in whole programs, against the same on dense features."""
import copy
import gc

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.utils import to_undirected

import torch_geometric_tgcn as tgcn
from torch_geometric_tgcn import spectral, train
from torch_geometric_tgcn.features import Entries, FeatureTensor
from torch_geometric_tgcn.transforms import Powers, SparseFeatures

N, WIDTH = 130, 256


def graph(num_nodes=N, density=0.05):
    x = torch.rand(num_nodes, WIDTH)
    rank = torch.arange(num_nodes)
    return Data(x=x * (torch.rand_like(x) < density), y=rank % 3,
                edge_index=to_undirected(torch.randint(num_nodes, (2, 400))),
                train_mask=rank < 60, val_mask=rank >= 60)


def is_sparse(x):
    return isinstance(x, FeatureTensor) and isinstance(x.memory.content,
                                                       Entries)


def agree(program):
    """Runs the program on both kinds of features, and returns our result."""
    dense, results = graph(), []
    sparse = SparseFeatures()(dense)
    for data in (sparse, dense):
        torch.manual_seed(1)
        results.append(program(data))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert is_sparse(sparse.x)
    assert torch.equal(sparse.x, dense.x)
    return results[0]


def step(model, data):
    out = model(data.x, data.edge_index)
    return out, torch.autograd.grad(out.square().mean(), [*model.parameters()])


class Net(torch.nn.Module):
    def __init__(self, conv, p=0.0):
        super().__init__()
        self.conv, self.p = conv(WIDTH, 3), p

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        return self.conv(F.dropout(x, self.p, self.training), edge_index)


MODELS = {
    'GCNConv': lambda: pyg.GCNConv(-1, 8),
    'GATConv': lambda: pyg.GATConv(WIDTH, 4, heads=2),
    'SAGEConv': lambda: pyg.SAGEConv(WIDTH, 8),
    'ChebConv': lambda: pyg.ChebConv(WIDTH, 8, 3),
    'ARMAConv': lambda: pyg.ARMAConv(WIDTH, 8, num_layers=2),
    'GIN': lambda: pyg.GIN(WIDTH, 8, 2),
    'TaylorConv': lambda: tgcn.TaylorConv(-1, 8),
    'widening': lambda: tgcn.TaylorConv(WIDTH, 300),
    'SharedTaylorConv': lambda: tgcn.SharedTaylorConv(WIDTH, 8, 2),
    'FullTaylorConv': lambda: tgcn.FullTaylorConv(WIDTH, 8, 2),
    'AdaptiveTaylorConv': lambda: tgcn.AdaptiveTaylorConv(WIDTH, 8),
    'TaylorProp': lambda: tgcn.TaylorProp(3),
    'TaylorGCN': lambda: tgcn.TaylorGCN(WIDTH, 8, 2),
    'TaylorNet': lambda: tgcn.TaylorNet(WIDTH, 8, 3).eval(),
}


@pytest.mark.parametrize('name', MODELS)
@pytest.mark.parametrize('autocast', [False, True])
def test_layers(name, autocast):
    with torch.autocast('cpu', enabled=autocast):
        agree(lambda data: step(MODELS[name](), data))


@pytest.mark.parametrize('conv', [pyg.GCNConv, pyg.GATConv, tgcn.TaylorConv])
@pytest.mark.parametrize('dropout', [torch.nn.Dropout, tgcn.nn.Dropout])
def test_training_builds_no_dense_matrix(conv, dropout, monkeypatch):
    data = SparseFeatures()(graph()).to('cpu').clone()
    monkeypatch.delattr(Entries, 'dense')
    model = Net(conv, 0.5)
    model(dropout()(data.x), data.edge_index).sum().backward()
    with torch.inference_mode():
        model.eval()(data.x, data.edge_index)
    assert all(p.grad is not None for p in model.parameters())


def test_fit():
    def program(data):
        model = Net(tgcn.TaylorConv)
        train.fit(model, data, epochs=3)
        return model(data.x, data.edge_index)

    agree(program)
    data = SparseFeatures()(graph())
    train.fit(tgcn.TaylorNet(WIDTH, 8, 3), data, epochs=2)
    assert is_sparse(data.x)


@pytest.mark.parametrize('compiled', [False, True])
def test_taylor_net_rescales_sparse_columns(compiled, monkeypatch):
    data = graph()
    data.x *= torch.logspace(0, 4, WIDTH)
    model = tgcn.TaylorNet(WIDTH, 8, 3, K=2, dropout=0, input_dropout=0)
    wanted = step(copy.deepcopy(model), data)
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, backend='aot_eager')
    monkeypatch.delattr(Entries, 'dense')
    torch.testing.assert_close(step(model, SparseFeatures()(data)), wanted,
                               rtol=1e-4, atol=1e-4)


def test_inference():
    agree(lambda data: tgcn.TaylorGCN(WIDTH, 8, 2).eval().inference(
        NeighborLoader(data, [-1], batch_size=50)))


def test_precomputed_powers():
    layer = tgcn.FullTaylorConv(WIDTH, 8, 2)
    agree(lambda data: layer.forward_precomputed(Powers.compute(data, 2)))
    data = graph()
    powers, data = Powers.compute(data, 2), SparseFeatures()(data)
    powers.check(data)
    data.x[3] += 1
    with pytest.raises(ValueError, match='features'):
        powers.check(data)


@pytest.mark.parametrize('measure', [
    lambda *graph: spectral.taylor_filter(*graph, spectral.heat(0.5), 10),
    lambda *graph: spectral.chebyshev_filter(*graph, spectral.heat(0.5), 10),
    spectral.dirichlet_energy])
def test_spectral_toolbox(measure):
    agree(lambda data: measure(data.x, data.edge_index))


@pytest.mark.parametrize('conv', [pyg.GCNConv, tgcn.TaylorConv])
@pytest.mark.parametrize('method', ['gnn', 'captum'])
def test_explainers(conv, method):
    def program(data):
        algorithm = GNNExplainer(epochs=3)
        if method == 'captum':
            pytest.importorskip('captum')
            from torch_geometric.explain import CaptumExplainer
            algorithm = CaptumExplainer('InputXGradient')
        explanation = Explainer(
            Net(conv), algorithm, 'model',
            dict(mode='multiclass_classification', task_level='node',
                 return_type='raw'), 'attributes', 'object')(
                     data.x, data.edge_index, index=2)
        return explanation.node_mask, explanation.edge_mask

    agree(program)


@pytest.mark.parametrize('conv', [pyg.GCNConv, tgcn.TaylorConv])
@pytest.mark.parametrize('record', [
    lambda model, data: torch.jit.script(model),
    lambda model, data: torch.jit.trace(model, (data.x, data.edge_index)),
    lambda model, data: torch.compile(model, backend='aot_eager'),
    lambda model, data: torch.compile(model, backend='aot_eager',
                                      dynamic=True),
], ids=['script', 'trace', 'compile', 'dynamic'])
@pytest.mark.filterwarnings('ignore')
def test_recorded_programs(conv, record):
    def program(data):
        model = record(Net(conv), data)
        other = Data(x=data.x[torch.arange(N).flip(0)],
                     edge_index=data.edge_index)
        return [step(model, each) for each in (data, other, data, other)]

    torch.compiler.reset()
    agree(program)


@pytest.mark.parametrize('conv', [pyg.GCNConv, tgcn.TaylorConv])
def test_a_compiled_model_builds_no_dense_matrix(conv, monkeypatch):
    data, model = SparseFeatures()(graph()), Net(conv, 0.5)
    monkeypatch.delattr(Entries, 'dense')
    torch.compiler.reset()
    out, _ = step(torch.compile(model, backend='aot_eager'), data)
    assert out.isfinite().all()


@pytest.mark.parametrize('transform', [
    T.NormalizeFeatures(), T.Constant(), T.SIGN(1), T.SVDFeatureReduction(300),
    T.VirtualNode(), T.LargestConnectedComponents(), T.ToDevice('cpu'),
    T.RemoveIsolatedNodes(), T.RandomNodeSplit(num_val=5, num_test=5),
    T.Pad(200), SparseFeatures()], ids=lambda t: type(t).__name__)
def test_later_transforms(transform):
    agree(lambda data: transform(data).x)


@pytest.mark.parametrize('part', [
    lambda data: data.subgraph(torch.tensor([9, 2, 5])),
    lambda data: data.subgraph(data.train_mask), copy.deepcopy,
    lambda data: Batch.from_data_list([data, data]),
    lambda data: Batch.from_data_list([data, data])[1],
    lambda data: next(iter(DataLoader([data] * 3, 2)))])
def test_parts_and_batches_stay_sparse(part):
    assert is_sparse(agree(lambda data: part(data).x))


def test_a_batch_with_dense_graphs():
    agree(lambda data: Batch.from_data_list([data, graph(5), data]).x)


@pytest.mark.parametrize('workers, in_worker', [(0, None), (1, False),
                                                (1, True)])
def test_neighbor_loader(workers, in_worker, torch_sparse):
    def transform(batch):
        batch.source_is_sparse = is_sparse(data.x)
        return SparseFeatures()(batch) if in_worker else batch

    dense = graph(400)
    data = SparseFeatures()(dense)
    for batch in NeighborLoader(data, [2], batch_size=200, num_workers=workers,
                                filter_per_worker=in_worker,
                                transform=transform):
        assert batch.source_is_sparse
        assert is_sparse(batch.x)
        assert torch.equal(batch.x, dense.x[batch.n_id])


@pytest.mark.parametrize('context', ['fork', 'spawn'])
def test_loader_workers(context):
    if context not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f'needs {context}')
    dense = [graph(), graph()]
    sparse = [*map(SparseFeatures(), dense)]
    batch, = DataLoader(sparse, 2, num_workers=1,
                        multiprocessing_context=context)
    assert torch.equal(batch.x, Batch.from_data_list(dense).x)
    assert is_sparse(sparse[0].x)


@pytest.mark.parametrize('count', [1, 3])
@pytest.mark.filterwarnings('error:Weights only load failed')
def test_pre_transform(tmp_path, count):
    graphs = [graph() for _ in range(count)]

    class Graphs(InMemoryDataset):
        processed_file_names = 'data.pt'

        def process(self):
            self.save([*map(self.pre_transform, graphs)],
                      self.processed_paths[0])

    for _ in range(2):
        dataset = Graphs(tmp_path, pre_transform=SparseFeatures(), log=False)
        dataset.load(dataset.processed_paths[0])
        for data, dense in zip(dataset, graphs, strict=True):
            assert is_sparse(F.dropout(data.x))
            assert torch.equal(data.x, dense.x)


def test_hetero_data():
    data = HeteroData()
    data['a'].x, data['b'].x, data['c'].num_nodes = graph().x, graph(9).x, 4
    data['a', 'to', 'b'].edge_index = torch.randint(9, (2, 30))
    sparse = SparseFeatures()(data)
    assert is_sparse(sparse['a'].x) and not is_sparse(data['a'].x)
    conv = pyg.HeteroConv({('a', 'to', 'b'): pyg.SAGEConv(WIDTH, 4)})
    torch.testing.assert_close(*(conv(each.x_dict, each.edge_index_dict)
                                 for each in (sparse, data)))


@pytest.mark.parametrize('make', [
    lambda x: x + 1, lambda x: x[:9], lambda x: x.long(), lambda x: x[None],
    lambda x: x.requires_grad_(), lambda x: x.to_sparse(), lambda x: x.numpy(),
    lambda x: x.to('meta'), lambda x: x.cfloat(), lambda x: None])
def test_other_features_are_left_alone(make):
    x = make(graph().x)
    assert SparseFeatures()(Data(x=x)).x is x


def test_attrs_and_bad_input():
    data = SparseFeatures('words')(Data(x=graph().x, words=graph().x.t()))
    assert is_sparse(data.words) and not is_sparse(data.x)
    with pytest.raises(TypeError, match='HeteroData'):
        SparseFeatures()(data.x)


def test_memory_holds_one_form():
    def held():
        gc.collect()
        return {id(t): t for t in gc.get_objects() if type(t) is torch.Tensor}

    def new_bytes():
        return sum({t.data_ptr(): t.nbytes for key, t in held().items()
                    if key not in before}.values())

    before, dense_bytes = held(), 4 * 2000 * WIDTH
    x = SparseFeatures()(graph(2000, density=0.105)).x
    F.linear(x, torch.ones(2, WIDTH, requires_grad=True)).sum().backward()
    assert x.sum() > 0
    assert new_bytes() < dense_bytes
    x.add_(1)
    assert new_bytes() == dense_bytes
