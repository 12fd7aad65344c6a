"""The fused kernels against dense products, and their safety."""
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch_geometric.utils import sort_edge_index, to_undirected

import torch_geometric_tgcn
from reference import assert_near, expected, make_layer, random_graph
from torch_geometric_tgcn import TaylorConv, TaylorProp, backend, threads
from torch_geometric_tgcn.backends import NUMBA, TORCH, TorchBackend, numba
from torch_geometric_tgcn.backends.numba import launcher
from torch_geometric_tgcn.backends.reference import Needs
from torch_geometric_tgcn.graph.prepared import PreparedGraph

pytestmark = pytest.mark.skipif(
    not backend.has_fused(), reason='needs the extra "fast" and AVX2')
WIDTHS = [1, 7, 16, 17, 33, 49, 64, 65, 100, 129, 300]


@pytest.fixture(autouse=True)
def in_use(monkeypatch):
    monkeypatch.setattr(backend, 'use_fused', True)
    yield
    torch.set_num_threads(1)


def random_matrix(num_rows, num_cols, dtype, diagonal):
    row, col = torch.randint(num_rows, (900, )), torch.randint(num_cols,
                                                               (900, ))
    row[:600] = 3  # It takes several runs.
    value = torch.randn(900, dtype=dtype)
    own = torch.randn(num_rows, 1, dtype=dtype) if diagonal else None
    dense = torch.zeros(num_rows, num_cols, dtype=torch.float64).index_put(
        (row, col), value.double(), True)
    if diagonal:
        dense += own.flatten().diag()
    shape = (num_rows, num_cols)
    return PreparedGraph.sort(row, col, value, shape, own), dense


@pytest.mark.parametrize('width', WIDTHS)
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('num_threads', [1, 3])
@pytest.mark.parametrize('shift_shape', [(1, ), (101, 1)])
def test_each_step(width, dtype, num_threads, shift_shape, monkeypatch):
    monkeypatch.setattr(launcher, 'MIN_PART_WORK', 1)
    torch.set_num_threads(num_threads)
    matrix, M = random_matrix(101, 101, dtype, diagonal=width % 2)
    other_width = WIDTHS[WIDTHS.index(width) - 3]
    given = [torch.randn(shape, dtype=dtype) for shape in (
        (101, width), (101, width), (101, other_width), (other_width, width),
        shift_shape, (other_width, ), ())]
    x, add, inputs, weight, shift, bias, factor = given
    for name in ('spmm', 'linear', 'layer_backward'):
        monkeypatch.delattr(TorchBackend, name)  # Nothing may fall back.
    monkeypatch.setattr(numba, '_is_faster', lambda *sizes: True)
    swept = x.new_empty(101, other_width)
    launcher.launch_sweep(matrix, x, weight.t(), shift, swept, bias=bias)
    actual = [
        NUMBA.spmm(matrix, x),
        NUMBA.spmm(matrix, x, shift, add, factor),
        NUMBA.spmm(matrix, x, None, add[0]),
        NUMBA.linear(x, weight, bias), swept,
        *NUMBA.layer_backward(matrix.t(), x, inputs, weight.t(), shift, add,
                              Needs(True, True, True, True))
    ]
    x, add, inputs, weight, shift, bias, factor = (t.double() for t in given)
    shifted = M @ x + shift * x
    wanted = [M @ x, shifted + factor * add, M @ x + add[0],
              x @ weight.T + bias, shifted @ weight.T + bias,
              shifted @ weight.T, shifted.T @ inputs,
              (x * add).sum_to_size(shift_shape), x.sum(0)]
    for pair in zip(actual, wanted, strict=True):
        assert_near(*pair, 1e-5 if dtype == torch.float32 else 1e-12)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('K, width', [(0, 70), (1, 7), (4, 64), (3, 101)])
@pytest.mark.parametrize('fixed', [(), ('x', ), ('theta', 'alpha')])
def test_a_polynomial_in_panels(dtype, K, width, fixed, monkeypatch):
    monkeypatch.setattr(numba, 'PANEL_BYTES', 1)
    monkeypatch.setattr(launcher, 'MIN_PART_WORK', 1)
    monkeypatch.setattr(numba, 'launch_sweep', Mock(wraps=numba.launch_sweep))
    torch.set_num_threads(3)
    x, edge_index, weight = random_graph(101, 400, channels=width)
    x, graph = x.to(dtype), (edge_index, weight.to(dtype))
    layer = TaylorProp(K, theta=torch.randn(K + 1), alpha=0.3).to(dtype)
    leaves = [leaf.requires_grad_(not name.endswith(fixed))
              for name, leaf in [('x', x), *layer.named_parameters()]]
    leaves = [leaf for leaf in leaves if leaf.requires_grad]
    grad = torch.randn(width, 101, dtype=dtype).t()

    def results(out):
        return out, *torch.autograd.grad(out, leaves, grad.to(out.dtype),
                                         materialize_grads=True)

    actual = results(layer(x, *graph))
    panels = -(-width * x.element_size() // 128)
    assert numba.launch_sweep.call_count == panels * (2 * K +
                                                      ('theta' not in fixed))
    assert all(map(torch.equal, actual, results(layer(x, *graph))))
    for pair in zip(actual, results(expected(layer, x, *graph)), strict=True):
        assert_near(*pair, 1e-5 if dtype == torch.float32 else 1e-12)


@pytest.mark.parametrize('dtype', [torch.float32, torch.int64])
@pytest.mark.parametrize('index', [torch.int32, torch.int64])
@pytest.mark.parametrize('order', ['none', 'row', 'column', 'mirrored'])
def test_sorting_equals_that_of_torch(dtype, index, order):
    edges = torch.randint(1, 40, (2, 300))
    if order == 'mirrored':
        edges = to_undirected(edges).flip(0)
    elif order != 'none':
        edges = sort_edge_index(edges, sort_by_row=order == 'row')
    row, col = edges.t().contiguous().to(index).t()  # They have gaps.
    value = (row * col).to(dtype)
    found = launcher.launch_sort(row, col, value, 42)
    wanted = TORCH.sort(row, col, value, (42, 42))
    assert found.csr.equals(wanted.csr)
    assert (found.csr[3:], found[1:]) == (wanted.csr[3:], wanted[1:])
    assert found.is_symmetric == (order == 'mirrored')


def test_a_matrix_that_is_not_square():
    matrix, M = random_matrix(20, 75, torch.float32, diagonal=False)
    x = torch.randn(75, 5)
    assert numba.supports(matrix, x, None)
    assert_near(NUMBA.spmm(matrix, x), M @ x.double())


@pytest.mark.parametrize('change', [
    dict(x=torch.ones(8, 4)), dict(x=torch.ones(9, 4).double()),
    dict(x=torch.ones(9, 0)), dict(x=torch.ones(9, 4, device='meta')),
    dict(x=torch.ones(9, 4, dtype=torch.cfloat).conj().imag),
    dict(shift=torch.ones(4)), dict(shift=torch.ones(9, 4)),
    dict(shift=torch.ones(8, 1)), dict(add=torch.ones(9, 1)),
    dict(add=torch.ones(4).double()), dict(weight=torch.ones(3, 4)),
    dict(weight=torch.ones(4, 5), add=torch.ones(4))])
def test_what_the_loops_would_misread_is_not_taken(change):
    matrix, _ = random_matrix(9, 9, torch.float32, diagonal=True)
    fitting = dict(x=torch.ones(9, 4), weight=None)
    assert numba.supports(matrix, **fitting)
    assert not numba.supports(matrix, **{**fitting, **change})


def test_a_gradient_of_zeros_with_no_memory():
    layer, (x, *graph) = make_layer('type1', 3, 3), random_graph(9, 20)
    layer(x, *graph).sgn().sum().backward()
    assert not layer.lin.weight.grad.any()


def test_sums_over_many_rows_keep_their_digits():
    grad = torch.full((5_000_000, 1), 0.1)
    grad_weight, grad_bias = torch.empty(1, 1), torch.empty(1)
    launcher.launch_sweep(None, grad, torch.ones(1, 1), None, None,
                          inputs=grad, outer=grad_weight, sums=grad_bias)
    assert_near(grad_bias, grad.double().sum(0), 1e-4)
    assert_near(grad_weight, grad.double().T @ grad.double(), 1e-4)


def step(layer, x, graph):
    out = layer(x, *graph)
    return out, *torch.autograd.grad(out.square().sum(),
                                     [x, *layer.parameters()])


def test_threads_of_the_user_get_the_same_bits():
    torch.set_num_threads(2)
    x, *graph = random_graph(5000, 40_000, channels=32)
    layer = make_layer('type1', 32, 32)
    wanted = step(layer, x.requires_grad_(), graph)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: step(layer, x, graph), range(12)):
            assert all(map(torch.equal, result, wanted))


@pytest.mark.parametrize('num_threads, num_nodes, parts',
                         [(1, 9000, 1), (3, 9000, 3), (3, 100, 1)])
def test_the_number_of_threads(num_threads, num_nodes, parts, monkeypatch):
    counts, share = set(), threads.share
    monkeypatch.setattr(threads, 'share',
                        lambda *job: (counts.add(job[1]), share(*job)))
    torch.set_num_threads(num_threads)
    x, *graph = random_graph(num_nodes, 3 * num_nodes, channels=32)
    layer = make_layer('type1', 32, 32)
    out, *_ = step(layer, x.requires_grad_(), graph)
    assert max(counts) == parts
    if num_nodes < 1000:
        assert_near(out, expected(layer, x, *graph))


def test_the_switch_turns_them_off(monkeypatch):
    monkeypatch.setattr(backend, 'use_fused', False)
    monkeypatch.delattr(threads, 'share')
    x, *graph = random_graph(9, 20)
    layer = TaylorConv(3, 3)
    assert_near(step(layer, x.requires_grad_(), graph)[0],
                expected(layer, x, *graph))


def test_a_compiled_step_around_an_eager_layer():
    x, *graph = random_graph(3000, 9000, channels=32)
    layer, _ = make_layer('type1', 32, 32), x.requires_grad_()
    wanted = step(layer, x, graph)
    layer.forward = torch.compiler.disable(layer.forward)
    torch.compiler.reset()
    program = torch.compile(step, backend='aot_eager')
    for _ in range(3):
        for pair in zip(program(layer, x, graph), wanted, strict=True):
            assert_near(*pair)


def test_a_damaged_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr('numba.config.CACHE_DIR', str(tmp_path))

    def is_from_the_cache():
        task = launcher.task.__wrapped__('sort', torch.int32)
        return task.owner.cache_hits == 1

    assert not is_from_the_cache()
    for file in tmp_path.rglob('*.nb?'):
        file.write_bytes(file.read_bytes()[:40])
    assert not is_from_the_cache()
    assert is_from_the_cache()


def test_each_dtype_and_processor_has_its_own_cache(tmp_path, monkeypatch):
    # Processes that add to one index at once may take the same file number.
    monkeypatch.setattr('numba.config.CACHE_DIR', str(tmp_path))
    launcher.task.__wrapped__('sort', torch.int32)
    launcher.task.__wrapped__('sort', torch.int64)
    monkeypatch.setattr('numba.config.CPU_NAME', 'haswell-like')
    launcher.task.__wrapped__('sort', torch.int32)
    assert len(list(tmp_path.rglob('*.nbi'))) == 3
    assert len(list(tmp_path.rglob('*.1.nbc'))) == 3


def test_a_numba_that_cannot_compile_is_not_used(monkeypatch):
    monkeypatch.setattr('numba.config.DISABLE_JIT', 1)
    assert not backend.has_fused.__wrapped__()
    monkeypatch.setitem(sys.modules, 'numba', None)
    assert not backend.has_fused.__wrapped__()


def run(code, **environment):
    program = textwrap.dedent('''
        import os, sys, torch
        from torch_geometric.nn import GCNConv
        from torch_geometric_tgcn import TaylorConv
        LOOPS = 'torch_geometric_tgcn.backends.numba.loops'
        assert LOOPS not in sys.modules
        torch.set_num_threads(2)
        torch.manual_seed(0)
        peer, x = GCNConv(70, 41), torch.randn(3000, 70, requires_grad=True)
        edges, grad = torch.randint(3000, (2, 9000)), torch.randn(3000, 41)
        layer = TaylorConv.from_gcn(peer)

        def step(conv):
            out = conv(x, edges)
            return out, *torch.autograd.grad(out, [x, conv.lin.weight], grad)

        for pair in zip(step(layer), step(peer)):
            torch.testing.assert_close(*pair, atol=1e-3, rtol=1e-4)
        assert LOOPS in sys.modules
    ''') + textwrap.dedent(code)
    subprocess.run([sys.executable, '-c', program], check=True, timeout=900,
                   cwd=environment.get('PYTHONPATH'),
                   env={**os.environ, 'TGCN_USE_FUSED': '1', **environment})


@pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs fork')
def test_a_forked_child_gets_the_same_bits():
    run('''
        import signal
        def values():
            with torch.no_grad():
                return layer(x, edges).numpy().tobytes()

        wanted = values()
        if os.fork() == 0:
            signal.alarm(300)
            os._exit(values() != wanted)
        assert os.wait()[1] == 0
    ''')


def test_avx2_and_an_install_that_nothing_can_write_to(tmp_path):
    # A file stands where each folder of the cache would. That stops root too.
    package = tmp_path / 'torch_geometric_tgcn'
    shutil.copytree(Path(torch_geometric_tgcn.__file__).parent, package,
                    ignore=shutil.ignore_patterns('__pycache__'))
    blocked = package / 'backends' / 'numba' / '__pycache__'
    blocked.touch()
    run(f'''
        assert sys.modules[LOOPS].__file__.startswith({str(tmp_path)!r})
        assert sys.modules[LOOPS].REGISTER_BYTES == 32
    ''', PYTHONPATH=str(tmp_path), XDG_CACHE_HOME=str(blocked),
        NUMBA_CACHE_DIR=str(blocked), NUMBA_CPU_NAME='haswell',
        NUMBA_CPU_FEATURES='+avx2,+fma')
    assert not list(tmp_path.rglob('*.nbi'))
