"""The tensor of `SparseFeatures` against the dense one, call by call."""
import contextlib
import copy
import io
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

from pretend_device import DEVICE, on_pretend_device
from torch_geometric_tgcn import compat
from torch_geometric_tgcn.features import Entries, FeatureTensor, from_rows
from torch_geometric_tgcn.transforms import SparseFeatures

N, WIDTH = 130, 256
W = torch.linspace(-1, 1, 5 * WIDTH).view(5, WIDTH).sin()
INDEX = torch.tensor([7, 0, 7, N - 1, 3])
SAVED = Path(__file__).parents[1] / 'checkpoints' / 'sparse_features.pt'


def pair():
    x = torch.randn(N, WIDTH).where(torch.rand(N, WIDTH) < 0.05, 0)
    x[3], x[4, 4] = 0, -0.0
    sparse = SparseFeatures()(Data(x=x)).x
    assert is_sparse(sparse)
    return sparse, x


def is_sparse(x):
    return isinstance(x, FeatureTensor) and isinstance(x.memory.content,
                                                       Entries)


def assert_same(got, wanted):
    if isinstance(wanted, torch.Tensor):
        assert (got.stride(), got.requires_grad, got.is_inference()) == (
            wanted.stride(), wanted.requires_grad, wanted.is_inference())
        torch.testing.assert_close(got * 1, wanted * 1, equal_nan=True)
    elif isinstance(wanted, (tuple, list)):
        for each in zip(got, wanted, strict=True):
            assert_same(*each)
    else:
        assert np.array_equal(got, wanted)


def saved(x, **options):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True,
                      **options)


def saved_in_the_older_format(x, **options):
    torch.save(x, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True,
                      **options)


def under(mode, function, *args):
    with mode:
        return function(*args)


class Doubling(torch.Tensor):
    """A class with its own meaning, as quantised weights have."""
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        out = super().__torch_function__(function, types, args, kwargs)
        return 2 * out.as_subclass(torch.Tensor) if len(args) > 1 else out


STAY_SPARSE = """
x[INDEX]; x[-INDEX]; x[INDEX.int()]; x[INDEX[:0]]; x[[1, 2]]; x[INDEX, :]
x[x.sum(1) > 0]; x[INDEX.numpy()]; x.index_select(-2, INDEX); x[5:9]; x[:]
x[5:90][3:][INDEX[:3]]; x[4:4]; x[N:]; x.narrow(0, 2, 9); x[7]; x[7, 9]; x.t()
x[3:9].t(); x[2, 5:50]; x.view(-1); x.view(-1)[5:5 + WIDTH].view(1, -1)
x.reshape(-1, 2); x[None].expand(2, -1, -1); x.detach(); x.data; x.clone()
x.contiguous(); x.double(); x.half(); x.to('cpu', torch.bfloat16); x.cpu()
x.to_dense(); x.split(50)[1]; list(x)[8]; torch.cat([x, x[5:7], x[:0]])
F.dropout(x, 0.0); F.dropout(x, 1.0); F.dropout(x, training=False)
torch.nn.Dropout(1)(x); copy.copy(x); copy.deepcopy(x); saved(x)
torch.dropout(x, 1.0, True); under(torch.inference_mode(), x.clone).clone()
saved(x[5:9]); pickle.loads(pickle.dumps(x)); torch.as_tensor(x)
"""
READ = """
F.linear(x, W); F.linear(x, W, W[:, 0]); F.linear(input=x, weight=W, bias=None)
F.linear(x, W[0]); F.linear(W, x); F.linear(x, x); F.linear(x[9:20], W)
F.linear(x, W, torch.ones(N, 5)); F.linear(x, W / 0); F.linear(x[:0], W)
F.linear(x.double(), W.double()); F.linear(x.bfloat16(), W.bfloat16())
F.linear(x.view(-1)[5:5 + WIDTH].view(1, -1), W); F.linear(x, W[:0])
F.linear(x[:1].expand(4, -1), W); F.linear(x[None], W); x @ W.t(); W @ x.t()
x @ W[0]; x.t() @ x; x.mm(W.t()); torch.matmul(x, W.t(), out=torch.empty(0))
under(torch.autocast('cpu'), F.linear, x, W); x.sum(); x.mean(0); x.max(1)[0]
1 / x; x + 1; x * x; -x; x.exp(); x > 0; x.nonzero(); x.long(); x.bool()
F.normalize(x); x.softmax(1); x.topk(2)[0]; x[:, INDEX]; x[INDEX, INDEX]
x[INDEX[None]]; x[x > 0]; x.index_select(1, INDEX); torch.cat([x, x], 1)
torch.cat([x, W]); torch.cat([x, x.double()]); torch.stack([x, x]); x.tolist()
torch.index_select(x, 0, INDEX, out=torch.empty(5, WIDTH)); len(x); x.shape
torch.index_select(x, 0, INDEX, out=torch.empty(0)); x.is_shared(); x.layout
repr(x); str(x[4]); f'{x[7, 9]:.2f}'; float(x[7, 9]); torch.zeros_like(x)
x.new_ones(3); torch.tensor(x); x.to_sparse().values(); x.t().contiguous()
torch.ones(N, WIDTH).add_(x); torch.empty(N, WIDTH).copy_(x); saved(x.t())
torch.equal(x, x); torch.einsum('ij,kj->ik', x, W); x.to('meta').shape
torch.vmap(torch.sum)(x); torch.func.grad(lambda x: x.square().sum())(x)
torch.func.grad(lambda w: F.linear(x, w).square().mean())(W)
torch.tensor([x[7, 9], x.max()]); int(x[7, 9]); bool(x[4, 4])
torch.mm(x, W.t()); torch.mm(W, x.t()); x.mm(mat2=W.t())
F.linear(x, W.as_subclass(Doubling)); x * W[0].as_subclass(Doubling)
"""
EXPOSE = """
x[:, 3]; x[::2]; x.diagonal(); x.view(torch.int32); x.numpy(); np.asarray(x)
np.from_dlpack(x); torch.from_dlpack(x); x.data_ptr() > 0; x.chunk(2, 1)
x.untyped_storage().nbytes(); x.share_memory_().is_shared(); x.add_(1)
x.mul_(x); x.zero_(); x.t_(); x.unsqueeze_(0); x.resize_(5, 5); x[2:4].t_()
x.copy_(W[0]); x.set_(W.clone()); torch.empty(0).set_(x).add_(1)
operator.setitem(x, 3, 1); operator.setitem(x, (INDEX, INDEX), 2)
operator.setitem(x, x > 0, 5); operator.iadd(x, 1); x[5].fill_(2)
x[5:9].t()[3].fill_(2); x[:, 3].fill_(2); x.view(-1)[::7].zero_()
x.data.add_(1); x.detach().add_(1); x.float().add_(1); x.contiguous().add_(1)
x.type_as(W).add_(1); x.to_dense().add_(1); x.reshape(-1).add_(1)
F.dropout(x, training=False).add_(1); F.dropout(x, 1.0, inplace=True)
F.relu(x, inplace=True); torch.nn.init.ones_(x); torch.exp(x, out=x)
torch.add(W, 1, out=x.resize_(0)); x.is_set_to(x.detach())
torch.index_select(W, 0, INDEX % 5, out=x[:5])
x.numpy().fill(3); x[5].numpy().fill(3); np.from_dlpack(x.detach()).sum()
x.untyped_storage().fill_(0).nbytes(); x[0].apply_(lambda v: v + 1)
setattr(x, 'data', W.double()); setattr(x, 'data', x[5:9]); x.detach_()
torch._foreach_add_([x], 1); [row.add_(1) for row in x][5]
torch.jit.CompilationUnit('def f(x): return x[1].add_(1)\\n').f(x)
x.clone().add_(1); x[INDEX].add_(1); copy.deepcopy(x).add_(1)
copy.copy(x).add_(1); copy.copy(x[3:6]).zero_()
copy.copy(x.add_(1)).add_(1) + 0
"""


def calls(text):
    return [call for line in text.strip().splitlines()
            for call in line.split('; ')]


@pytest.mark.filterwarnings('ignore:To copy construct')
@pytest.mark.parametrize('call', calls(STAY_SPARSE) + calls(READ) +
                         calls(EXPOSE))
def test_a_call_gives_the_dense_result(call):
    def run(x):
        return eval(call, {**globals(), 'x': x, 'operator': operator,
                           'pickle': pickle})

    modes = [torch.enable_grad()] + [torch.inference_mode()] * (
        'torch.func' not in call)
    for mode in modes:
        sparse, dense = pair()
        views = sparse[2:8], dense[2:8]
        got, wanted = under(mode, run, sparse), under(mode, run, dense)
        assert (got is sparse) == (wanted is dense)
        assert_same(got, wanted)
        if call in calls(STAY_SPARSE):
            assert is_sparse(got)
        if call not in calls(EXPOSE):
            assert is_sparse(sparse)
        for each in ((sparse, dense), views):  # An edit reaches them all.
            assert_same(*each)
            if each[1].shape[-1] == WIDTH:
                assert_same(*(F.linear(x, W.to(x.dtype)) for x in each))


@pytest.mark.parametrize('call', [
    'x[torch.tensor([N])]', 'x[N]', 'x.index_select(0, -INDEX)', 'x.view(7)',
    'x[torch.ones(3, dtype=torch.bool)]', 'F.linear(x, W[:, 1:])',
    'F.linear(x, W.double())', 'F.linear(x, W, W[0])', 'F.dropout(x, 2)',
    'torch.cat([x, x.t()])', 'x.requires_grad_().numpy()', 'x @ 3',
    'x.requires_grad_().add_(1)'])
def test_a_bad_call_raises_as_on_the_dense_tensor(call):
    for x in pair():
        with pytest.raises((RuntimeError, IndexError, ValueError, TypeError)):
            eval(call, {**globals(), 'x': x})


def test_an_array_keeps_writing_to_the_tensor():
    sparse, dense = pair()
    arrays = sparse.numpy(), dense.numpy()
    for value in (1, 2):
        for array in arrays:
            array[3] = value
        assert_same(F.linear(sparse, W), F.linear(dense, W))
    assert not is_sparse(sparse)
    again = SparseFeatures()(Data(x=sparse)).x
    assert is_sparse(again)
    assert_same(again, dense)


def test_another_tensor_takes_it_as_its_data():
    sparse, dense = pair()
    weight = torch.nn.Parameter(torch.empty(0))
    weight.data = sparse[2:]
    assert_same(weight.detach().add_(1), dense[2:].add_(1))
    assert_same(sparse, dense)


def test_a_bare_capsule_is_right_or_refused():
    sparse, dense = pair()
    with contextlib.suppress(RuntimeError):  # It depends on torch's version.
        assert_same(torch.from_dlpack(torch.to_dlpack(sparse)), dense)


@pytest.mark.parametrize('edited', [False, True])
def test_a_deep_copy_keeps_views_together(edited):
    found = []
    for x in pair():
        whole, part = copy.deepcopy([x.mul_(2) if edited else x, x[3:6]])
        found.append([x, whole.add_(1), part])
    assert_same(*found)


@pytest.mark.parametrize('duplicate', [
    copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_attributes_and_stays_a_parameter(duplicate):
    sparse, dense = pair()
    assert isinstance(duplicate(torch.nn.Parameter(sparse, False)),
                      torch.nn.Parameter)
    sparse.words = ['graph']
    assert duplicate(sparse).words == ['graph']
    assert_same(duplicate(sparse), dense)


def test_a_clone_of_an_inference_tensor_trains():
    w = W.clone().requires_grad_()
    assert_same(*(torch.autograd.grad(F.linear(x.clone(), w).sum(), w) for x in
                  under(torch.inference_mode(), lambda: [
                      x[INDEX] for x in pair()])))


class Lookup(torch.nn.Module):
    def __init__(self, x):
        super().__init__()
        self.x = x

    def forward(self, index: torch.Tensor):
        return self.x[index]


def test_a_symbolic_trace_reads_it():
    assert_same(*(torch.fx.symbolic_trace(Lookup(x))(INDEX) for x in pair()))


@pytest.mark.skipif(compat._REFUSE_READS is None, reason='torch would crash')
def test_torchscript_refuses_to_save_it():
    with pytest.raises(RuntimeError, match='no dense memory'):
        torch.jit.save(torch.jit.script(Lookup(pair()[0])), io.BytesIO())


@pytest.mark.skipif(bool(compat._REFUSE_READS and not compat._ALLOW_READS),
                    reason='this torch cannot lift its refusal')
def test_the_profiler_logs_no_error(capfd):
    x, _ = pair()
    with torch.autograd.profiler.profile(record_shapes=True):
        torch.nn.functional.dropout(x, 0.5).sum() + x.sum() + x[INDEX].sum()
    assert 'Exception' not in capfd.readouterr().err


def test_an_extension_reads_it():
    scatter = pytest.importorskip('torch_scatter')
    assert_same(*(scatter.scatter_max(x, torch.arange(N) % 3, 0)
                  for x in pair()))


@pytest.mark.parametrize('product', [torch.mm, torch.Tensor.mm, torch.matmul])
def test_a_product_builds_no_dense_matrix(product, monkeypatch):
    monkeypatch.delattr(Entries, 'dense')
    assert_same(*(product(x, W.t()) for x in pair()))


@pytest.mark.parametrize('p', [0.1, 0.25, 0.5, 0.9])
def test_dropout(p):
    sparse, dense = (torch.cat([x] * 20) for x in pair())
    torch.manual_seed(1)
    out = F.dropout(sparse, p)
    assert is_sparse(out)
    kept = out != 0
    assert abs(kept.sum() / dense.count_nonzero() - (1 - p)) < 0.01
    assert_same(out[kept] * (1 - p), dense[kept])
    assert_same(F.linear(out, W), F.linear(out + 0, W))
    assert not torch.equal(F.dropout(sparse, p), out)
    torch.manual_seed(1)
    assert torch.equal(F.dropout(sparse, p), out)


class Twice(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: 2 * x)


@pytest.mark.parametrize('prepare', [
    lambda x: x, lambda x: x.requires_grad_(), torch.nn.Parameter,
    lambda x: x.clone().requires_grad_(), lambda x: x[:].requires_grad_(),
    lambda x: torch.nn.Parameter(x.add_(1)),
    lambda x: copy.deepcopy(x.requires_grad_()),
    lambda x: saved(x.requires_grad_())])
@pytest.mark.parametrize('use', [
    F.linear, lambda x, w: x[INDEX] @ w.t(), lambda x, w: x.mm(w.t()),
    lambda x, w: F.linear(Twice.apply(x), w, w[:, 0]),
    lambda x, w: x.clone().mul_(w[0])[3:9],
    lambda x, w: (y := x.clone(), y[5].add_(w[0]), F.linear(y, w))[-1]])
def test_gradients(prepare, use):
    found = []
    for x in pair():
        x, w = prepare(x.double()), W.double().requires_grad_()
        leaves = [w, x] if x.requires_grad else [w]
        first = torch.autograd.grad(use(x, w).pow(3).sum(), leaves,
                                    create_graph=True)
        sum(grad.square().sum() for grad in first).backward()
        torch.optim.SGD(leaves, 0.1).step()
        found.append([*first, *leaves, *(leaf.grad for leaf in leaves)])
    assert_same(*found)


def test_an_edit_before_the_backward_pass_raises():
    x, w = pair()[0], W[0].clone().requires_grad_()
    out = (x * w).sum()
    x[3].add_(1)
    with pytest.raises(RuntimeError, match='modified by an inplace'):
        out.backward()


@on_pretend_device
def test_another_device_gets_the_dense_tensor():
    sparse, dense = pair()
    moved = Data(x=sparse).to(DEVICE).x
    assert moved.device.type == DEVICE
    assert_same(F.linear(moved, W.to(DEVICE)).cpu(), F.linear(dense, W))
    assert is_sparse(sparse)
    assert SparseFeatures()(Data(x=moved)).x is moved
    assert_same(sparse.copy_(moved + 1), dense + 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')
def test_cuda():
    sparse, dense = (x.cuda() for x in pair())
    for x in (F.dropout(sparse), sparse[INDEX], sparse.cpu(), saved(sparse)):
        assert is_sparse(x)
    assert_same(*(F.linear(x[INDEX], W.cuda()) for x in (sparse, dense)))
    assert_same(sparse.add_(1), dense.add_(1))


def test_a_stored_file_opens():
    stored = torch.load(SAVED, weights_only=True)
    assert is_sparse(stored['x'])
    wanted = torch.zeros(stored['x'].shape)
    wanted[tuple(stored['places'])] = stored['values']
    assert_same(stored['x'], wanted)
    assert saved(stored['x'], map_location='meta').shape == wanted.shape


@pytest.mark.parametrize('first_use', [
    torch.sum, copy.deepcopy, saved, saved_in_the_older_format, repr,
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: under(torch.inference_mode(), F.linear, x, W),
    lambda x: torch.func.grad(lambda w: F.linear(x, w).sum())(W)])
def test_torchs_older_file_format(first_use):
    sparse, dense = pair()
    x, rows = saved_in_the_older_format([sparse, sparse[5:9]])
    first_use(x)
    assert is_sparse(x)
    assert_same([x, rows], [dense, dense[5:9]])
    w = W.clone().requires_grad_()
    assert_same(*(torch.autograd.grad(F.linear(each, w).sum(), w)
                  for each in (x, dense)))


def test_a_damaged_file_in_the_older_format_is_refused_on_use():
    class Damaged:
        def __reduce__(self):
            return from_rows, (torch.tensor([0, 2]), torch.tensor([0, 4]),
                               torch.ones(2), 4)

    x = saved_in_the_older_format(Damaged())
    for use in (torch.sum, lambda x: F.linear(x, torch.ones(1, 4))):
        with pytest.raises(ValueError, match='damaged'):
            use(x)


def test_the_older_format_refuses_a_device_that_needs_dense_values(
        monkeypatch):
    x, _ = pair()
    monkeypatch.setattr('torch_geometric_tgcn.features.tensor.DEVICES', ())
    with pytest.raises(ValueError, match="map_location='cpu'"):
        saved_in_the_older_format(x)


@pytest.mark.parametrize('rowptr, col', [([0, 2], [0, 4]), ([0, 3], [0, 1]),
                                         ([0, 2], [1, 1])])
def test_a_damaged_file_is_refused(rowptr, col):
    with pytest.raises(ValueError, match='damaged'):
        from_rows(torch.tensor(rowptr), torch.tensor(col), torch.ones(2), 4)
