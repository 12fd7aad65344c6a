"""The cases that time one layer or filter. Each yields records of times."""
import itertools
from collections.abc import Callable, Iterator
from functools import partial, wraps

import torch
from torch import Tensor
from torch_geometric.nn import APPNP, GCNConv, TAGConv
from torch_geometric.utils import to_torch_csr_tensor

from common.store import Record
from torch_geometric_tgcn import FullTaylorConv, TaylorConv, TaylorProp
from torch_geometric_tgcn.spectral import chebyshev_filter, heat, taylor_filter

from . import peers
from .contest import CACHED, Bench, Contender, Times
from .peers import in_each_format, like, prepared_formats

Records = Iterator[Record]
WIDTH = 64
FILTER_WIDTH = 16


def layer(bench: Bench) -> Records:
    """``TaylorConv`` on a plain ``edge_index``, against every peer."""
    for count, name in itertools.product(bench.threads, bench.graphs):
        torch.set_num_threads(count)
        edge_index, num_nodes = bench.graph(name)
        formats = prepared_formats(edge_index, num_nodes)
        if bench.dgl:
            bench.dgl.set_graph(edge_index, num_nodes)
        for width in bench.widths:
            torch.compiler.reset()  # It recompiles only so many times.
            conv = TaylorConv(width, width).to(bench.device)
            x, grad = bench.signals(num_nodes, width)
            for passes, seed in (('both', grad), ('inference', None)):
                yield {'graph': name, 'edges': edge_index.size(1),
                       'width': width, 'passes': passes, 'times':
                       _cell(bench, conv, x, seed, edge_index, formats)}


def _cell(bench: Bench, conv: TaylorConv, x: Tensor, grad: Tensor | None,
          edge_index: Tensor, formats: dict) -> Times:
    width = x.size(1)
    prepared = like(conv, GCNConv(width, width, normalize=False))
    rivals = in_each_format(prepared, x, grad, formats)
    if edge_index.size(1) * width <= peers.MAX_MESSAGES:
        rivals['GCNConv'] = Contender.of(like(conv, GCNConv(width, width)), x,
                                         grad, edge_index)
    # On several threads of a CPU, compiled messages are added atomically,
    # which leaves them far behind.
    if not bench.quick and (not bench.on_cpu or torch.get_num_threads() == 1):
        rivals['compiled'] = peers.compiled(prepared, x, grad,
                                            *formats['cached'])
    ours = Contender.of(conv, x, grad, edge_index)
    cached = like(conv, TaylorConv(width, width, cached=True))
    here = {**bench.both_ways(ours), **bench.both_ways(
        Contender.of(cached, x, grad, edge_index), CACHED), **rivals}
    if bench.dgl:
        bench.dgl.set_layer(conv, x, grad)
        rivals['DGL'] = Contender(bench.dgl, bench.dgl)
    if width != WIDTH or grad is None:
        return bench.time({**here, **rivals}, rivals=list(rivals))
    # The manual also has this cell's gain over the default, and its memory.
    times = bench.time({**here, **rivals},
                       rivals=[name for name in rivals if name != 'GCNConv'])
    for name, peak in bench.peaks(here).items():
        times[name].update(peak)
    return times


def _on_each_graph(measure: Callable[..., Times]) -> Callable:
    @wraps(measure)
    def case(bench: Bench) -> Records:
        for name in bench.graphs:
            edge_index, num_nodes = bench.graph(name)
            signals = bench.signals(num_nodes, WIDTH)
            if times := measure(bench, *signals, edge_index):
                yield {'graph': name, 'times': times}

    return case


@_on_each_graph
def tagconv(bench: Bench, x: Tensor, grad: Tensor,
            edge_index: Tensor) -> Times:
    ours = FullTaylorConv(WIDTH, WIDTH, 3, add_self_loops=False).to(x.device)
    peer = like(ours, TAGConv(WIDTH, WIDTH, 3, normalize=False))
    formats = prepared_formats(edge_index, len(x), loops=False)
    return bench.race(Contender.of(ours, x, grad, edge_index),
                      in_each_format(peer, x, grad, formats))


@_on_each_graph
def appnp(bench: Bench, x: Tensor, grad: Tensor, edge_index: Tensor) -> Times:
    ours, peer = TaylorProp(10).to(x.device), APPNP(10, 0.1, normalize=False)
    formats = prepared_formats(edge_index, len(x))
    return bench.race(Contender.of(ours, x, grad, edge_index),
                      in_each_format(peer, x, grad, formats))


def _pair(x: Tensor) -> tuple[TaylorConv, GCNConv]:
    ours = TaylorConv(WIDTH, WIDTH).to(x.device)
    return ours, like(ours, GCNConv(WIDTH, WIDTH))


@_on_each_graph
def new_graph(bench: Bench, x: Tensor, grad: Tensor,
              edge_index: Tensor) -> Times:
    """Each call gets unsorted edges, in an order that no cache has seen."""
    edges = edge_index[:, torch.randperm(edge_index.size(1))]
    places = itertools.cycle(range(1, edges.size(1)))

    def call(module: torch.nn.Module, x: Tensor) -> Tensor:
        place = next(places)
        swapped = edges[:, :place + 1:place]  # The first edge, and this one.
        swapped.copy_(swapped.flip(1))
        return module(x, edges)

    ours, peer = (Contender.of(partial(call, module), x, grad,
                               **dict(module.named_parameters()))
                  for module in _pair(x))
    return bench.race(ours, {'GCNConv': peer})


@_on_each_graph
def learned_weights(bench: Bench, x: Tensor, grad: Tensor,
                    edge_index: Tensor) -> Times:
    weight = x.new_empty(edge_index.size(1)).uniform_(0.5, 1.5)
    weight.requires_grad_()
    ours, peer = (Contender.of(module, x, grad, edge_index, weight,
                               edge_weight=weight) for module in _pair(x))
    return bench.race(ours, {'GCNConv': peer})


@_on_each_graph
def edge_route(bench: Bench, x: Tensor, grad: Tensor,
               edge_index: Tensor) -> Times:
    """A hook that sees the messages makes our layer compute them too."""
    modules = _pair(x)
    for module in modules:
        module.register_message_forward_hook(lambda module, inputs, out: out)
    ours, peer = (Contender.of(module, x, grad, edge_index)
                  for module in modules)
    return bench.race(ours, {'GCNConv': peer})


@_on_each_graph
def compiled(bench: Bench, x: Tensor, grad: Tensor,
             edge_index: Tensor) -> Times:
    conv, _ = _pair(x)
    return bench.time({
        **bench.both_ways(Contender.of(conv, x, grad, edge_index)),
        **bench.both_ways(peers.compiled(conv, x, grad, edge_index),
                          ', compiled')})


@_on_each_graph
def adj_t(bench: Bench, x: Tensor, grad: Tensor, edge_index: Tensor) -> Times:
    ours, twin = _pair(x)[0], TaylorConv(WIDTH, WIDTH)
    matrix = to_torch_csr_tensor(edge_index.flip(0), size=len(x))
    return bench.time({
        **bench.both_ways(Contender.of(ours, x, grad, edge_index)),
        **bench.both_ways(Contender.of(like(ours, twin), x, grad, matrix),
                          ', CSR')})


@_on_each_graph
def first_step_memory(bench: Bench, x: Tensor, grad: Tensor,
                      edge_index: Tensor) -> Times:
    """The peak of a step that also builds and keeps our matrix."""
    contenders = {'GCNConv': Contender.of(_pair(x)[1], x, grad, edge_index)}
    warmed = []  # A matrix that was freed meanwhile would lower the peak.
    for shift, way in enumerate(bench.both_ways(contenders['GCNConv']), 1):
        # Loading the kernels is no part of a step. No cache has these orders.
        warm, contenders[way] = (bench.both_ways(Contender.of(
            _pair(x)[0], x, grad, edge_index.roll(sign * shift, 1)))[way]
                                 for sign in (-1, 1))
        bench.peaks({way: warm})
        warmed.append(warm)
    return bench.peaks(contenders)


def filters(bench: Bench) -> Records:
    """Polynomials of order 10, with and without the fused kernels."""
    dtypes = [torch.float32]
    if torch.device(bench.device).type != 'mps':
        dtypes.append(torch.float64)
    for name, dtype in itertools.product(bench.graphs, dtypes):
        edge_index, num_nodes = bench.graph(name)
        x, grad = bench.signals(num_nodes, FILTER_WIDTH, dtype)
        calls = {'TaylorProp': Contender.of(TaylorProp(10).to(x), x, grad,
                                            edge_index)}
        for function in (taylor_filter, chebyshev_filter):
            calls[function.__name__] = Contender.of(
                function, x, None, edge_index, heat(1.0), 10)
        for key, ours in calls.items():
            yield {'graph': name, 'filter': key,
                   'dtype': str(dtype).removeprefix('torch.'),
                   'times': bench.race(ours, {})}


CASES = {case.__name__: case
         for case in (layer, tagconv, appnp, filters, new_graph,
                      learned_weights, edge_route, compiled, adj_t,
                      first_step_memory)}
