"""The measurements. Each case yields records of contenders' times."""
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps

import torch
from torch import Tensor
from torch_geometric.loader import DataLoader
from torch_geometric.nn import APPNP, GCNConv, TAGConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from common import datasets, timing, training
from common.settings import Settings
from common.store import Record
from torch_geometric_tgcn import FullTaylorConv, TaylorConv, TaylorProp

from .contest import FLOOR, OURS, Bench, Contender
from .peers import compiled_contender, floor, gcn_peers, like, sparse_formats
from .programs import sparse_features

Records = Iterator[Record]
WIDTH = 64


def layer(bench: Bench, graphs: Sequence[str], widths: Sequence[int],
          threads: Sequence[int]) -> Records:
    """``TaylorConv`` on a plain ``edge_index``, against every peer."""
    for count, width in itertools.product(threads, widths):
        torch.set_num_threads(count)
        torch.compiler.reset()  # Compiled code has its threads built in.
        for name in graphs:
            edge_index, num_nodes = bench.graph(name)
            ours = TaylorConv(width, width).to(bench.device)
            contenders = {OURS: Contender.of(ours, edge_index),
                          **gcn_peers(ours, edge_index, num_nodes,
                                      compiled=not bench.quick)}
            x, grad = bench.signals(num_nodes, width)
            for passes, seed in (('both', grad), ('inference', None)):
                steps = bench.steps(contenders, x, seed)
                times = bench.time({**steps,
                                    FLOOR: floor(edge_index, x, seed)})
                if count == max(threads):
                    for key, step in steps.items():
                        times[key]['peak_mb'] = round(
                            timing.peak_megabytes(step, bench.device), 2)
                yield {'graph': name, 'edges': edge_index.size(1),
                       'width': width, 'passes': passes, 'times': times}


def _on_each_graph(build: Callable[[Bench, Tensor, int], dict]) -> Callable:
    @wraps(build)
    def case(bench: Bench, graphs: Sequence[str]) -> Records:
        for name in graphs:
            edge_index, num_nodes = bench.graph(name)
            steps = bench.steps(build(bench, edge_index, num_nodes),
                                *bench.signals(num_nodes, WIDTH))
            yield {'graph': name, 'times': bench.time(steps)}

    return case


def _best_formats(peer: torch.nn.Module, edge_index: Tensor, num_nodes: int,
                  loops: bool) -> dict[str, Contender]:
    normalized = gcn_norm(edge_index, None, num_nodes, add_self_loops=loops)
    peers = {name: Contender.of(peer, adj_t) for name, adj_t in
             sparse_formats(*normalized, num_nodes).items()}
    if edge_index.size(1) < 200_000:  # Past that, messages are far slower.
        peers['edge_index'] = Contender.of(peer, *normalized)
    return peers


@_on_each_graph
def tagconv(bench: Bench, edge_index: Tensor, num_nodes: int) -> dict:
    ours = FullTaylorConv(WIDTH, WIDTH, 3, add_self_loops=False)
    peer = like(ours.to(bench.device), TAGConv(WIDTH, WIDTH, 3,
                                               normalize=False))
    return {OURS: Contender.of(ours, edge_index),
            **_best_formats(peer, edge_index, num_nodes, loops=False)}


@_on_each_graph
def appnp(bench: Bench, edge_index: Tensor, num_nodes: int) -> dict:
    peer = APPNP(10, 0.1, normalize=False)
    return {OURS: Contender.of(TaylorProp(10).to(bench.device), edge_index),
            **_best_formats(peer, edge_index, num_nodes, loops=True)}


def _pair(bench: Bench) -> dict[str, torch.nn.Module]:
    ours = TaylorConv(WIDTH, WIDTH).to(bench.device)
    return {OURS: ours, 'GCNConv': like(ours, GCNConv(WIDTH, WIDTH))}


@_on_each_graph
def new_graph(bench: Bench, edge_index: Tensor, num_nodes: int) -> dict:
    """Each call gets unsorted edges, in an order that no cache has seen."""
    edges = edge_index[:, torch.randperm(edge_index.size(1))]
    places = itertools.cycle(range(1, edges.size(1)))

    def call(module: torch.nn.Module, x: Tensor) -> Tensor:
        place = next(places)
        edges[:, 0], edges[:, place] = edges[:, [place, 0]].t()
        return module(x, edges)

    return {name: Contender(partial(call, module), list(module.parameters()))
            for name, module in _pair(bench).items()}


@_on_each_graph
def learned_weights(bench: Bench, edge_index: Tensor, num_nodes: int) -> dict:
    weight = torch.rand(edge_index.size(1), device=bench.device).add_(0.5)
    return {name: Contender.of(module, edge_index, weight.requires_grad_())
            for name, module in _pair(bench).items()}


@_on_each_graph
def compiled(bench: Bench, edge_index: Tensor, num_nodes: int) -> dict:
    ours = TaylorConv(WIDTH, WIDTH).to(bench.device)
    return {OURS: Contender.of(ours, edge_index),
            'ours compiled': compiled_contender(ours, edge_index)}


def mutag(bench: Bench, graphs: Sequence[str]) -> Records:
    """One pass over MUTAG in batches of 32 graphs, shuffled anew."""
    dataset = datasets.open_dataset('TUDataset', bench.root, 'MUTAG')
    modules = _pair(bench)
    loader = DataLoader(dataset, batch_size=32, shuffle=True)
    # There are more batches than a layer remembers.
    steps = [bench.steps({name: Contender.of(module,
                                             batch.edge_index.to(bench.device))
                          for name, module in modules.items()},
                         *bench.signals(batch.num_nodes, WIDTH))
             for _ in range(5) for batch in loader]
    turns = {name: itertools.cycle(steps) for name in modules}
    yield {'graph': 'MUTAG', 'times': bench.time({
        name: lambda name=name: [next(turns[name])[name]()
                                 for _ in range(len(loader))]
        for name in modules})}


def first_step_memory(bench: Bench, graphs: Sequence[str]) -> Records:
    """The peak of a step that also builds and keeps our matrix."""
    for name in graphs:
        edge_index, num_nodes = bench.graph(name)
        edge_index = edge_index.flip(1)  # No layer has this order cached.
        signals = bench.signals(num_nodes, WIDTH)
        yield {'graph': name, 'times': {
            key: {'peak_mb': round(timing.peak_megabytes(
                partial(Contender.of(module, edge_index).step, *signals),
                bench.device), 2)}
            for key, module in _pair(bench).items()}}


def growth(bench: Bench, graphs: Sequence[str]) -> Records:
    """The generated graph at a tenth of its size, at it, and at ten times."""
    steps, edges = {}, {}
    for scale in (0.1, 1, 10):
        edge_index, num_nodes = bench.graph('generated', scale)
        ours = Contender.of(_pair(bench)[OURS], edge_index)
        steps[f'{scale}x'] = bench.steps(
            {OURS: ours}, *bench.signals(num_nodes, WIDTH))[OURS]
        edges[f'{scale}x'] = edge_index.size(1)
    yield {'graph': 'generated', 'edges': edges, 'times': bench.time(steps)}


def epoch(bench: Bench, graphs: Sequence[str]) -> Records:
    for name in datasets.PLANETOID:
        models = {OURS: Settings(name, 'type1'),
                  'recipe': Settings(name, 'gcn'),
                  'sparse GCNConv': Settings(name, 'gcn_sparse'),
                  'type3': Settings(name, 'type3', layers=2)}
        yield {'graph': name, 'times': bench.time({
            key: training.training_step(settings, bench.root, bench.device)
            for key, settings in models.items()})}


CASES = {case.__name__: case
         for case in (tagconv, appnp, new_graph, mutag, learned_weights,
                      compiled, first_step_memory, growth, epoch,
                      sparse_features)}
