"""An accelerator that is not there: its tensors keep real values on the CPU.

Like a real one, it refuses to mix its tensors with the CPU's, and to give them
to NumPy. It holds no sparse tensors. Torch cannot forget a device, and takes
it for the default accelerator, so its tests share a process of their own::

    @on_pretend_device
    def test_sum():
        with without_float64(), recording() as log:
            assert torch.ones(3, device=DEVICE).sum().item() == 3
        assert len(log.read_backs) == 1
"""
import contextlib
import functools
import inspect
import multiprocessing
import os
import runpy
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric import seed_everything

from torch_geometric_tgcn import backends
from torch_geometric_tgcn.backends import reference
from torch_geometric_tgcn.backends import triton as gpu
from torch_geometric_tgcn.backends.memory import can_read
from torch_geometric_tgcn.nn import linear

DEVICE = 'pretend'
COPIES = {'copy_', '_to_copy'}
# A device's tensor may be indexed by the CPU's.
INDEXING = {'index', 'index_put', 'index_put_', '_index_put_impl_'}
# The host waits for the values of these, or for the size of their results.
READ_BACKS = {'_local_scalar_dense', 'equal', 'allclose', 'is_nonzero',
              'nonzero', 'masked_select', 'bincount', '_unique2', 'unique_dim',
              'unique_consecutive'}
# The other factories fill the result of `empty`, without resizing it.
FACTORIES = ['empty.memory_format', 'empty_strided', 'arange', 'arange.start',
             'arange.start_step', 'eye', 'eye.m', 'linspace', 'randperm']

STREAM = SimpleNamespace(stream_id=0)  # A test may choose another.
_state = SimpleNamespace(has_float64=True, logs=[], captured=None)


def on_pretend_device(test):
    """Runs a test function in the process that has the device.

    Its arguments are pickled, but for ``monkeypatch``, which is made there.
    """
    @functools.wraps(test)
    def send(**arguments):
        if torch.__version__ < '2.13':
            pytest.skip('a device in Python needs torch 2.13')
        arguments.pop('monkeypatch', None)
        try:
            failure = _worker().submit(_run_test, inspect.getfile(test),
                                       test.__name__, arguments).result()
        except BrokenProcessPool:
            _worker.cache_clear()  # A crash fails only its own test.
            raise
        if failure:
            pytest.fail(failure, pytrace=False)

    return test if hasattr(torch, DEVICE) else send


@contextlib.contextmanager
def without_float64():
    """Makes the device refuse float64 and complex128, as MPS does."""
    before, _state.has_float64 = _state.has_float64, False
    try:
        yield
    finally:
        _state.has_float64 = before


@contextlib.contextmanager
def recording():
    """Names the ``ops`` that do work, and the ``read_backs`` among them."""
    _state.logs.append(SimpleNamespace(ops=[], read_backs=[]))
    try:
        yield _state.logs[-1]
    finally:
        _state.logs.pop()


@contextlib.contextmanager
def as_cuda(triton=False):
    """Sends the device down the package's branches for CUDA.

    With ``triton``, its interpreter runs the programs of a GPU.
    """
    with (mock.patch.object(PretendTensor, 'is_cuda', True),
          mock.patch.object(backends, 'can_launch', lambda device: triton),
          mock.patch.object(gpu.launcher, 'launch', _interpret),
          mock.patch.object(gpu, 'can_read', _can_read),
          mock.patch.object(linear, 'PLAIN_CLASSES', (PretendTensor, )),
          mock.patch.object(reference, 'csr_tensor', _CheckedCsr),
          mock.patch('torch.cuda.current_stream', lambda device: STREAM),
          mock.patch('torch.cuda.is_initialized', lambda: True),
          mock.patch('torch.cuda.is_current_stream_capturing',
                     lambda: _state.captured is not None)):
        yield


@contextlib.contextmanager
def capturing():
    """As a CUDA graph, it refuses read-backs, and gives a function that runs
    the same ops on the same memory again, with no Python of the package.
    """
    def replay():
        for op, args, kwargs, results in captured:
            fresh = tree_leaves(op(*args, **kwargs))
            for old, new in zip(tree_leaves(results), fresh, strict=True):
                old.data.copy_(new)

    captured = _state.captured = []
    try:
        yield replay
    finally:
        _state.captured = None


@functools.cache
def register():
    """Adds the device to this process, for good."""
    class Backend(backend_registration._DummyBackendModule):
        def get_amp_supported_dtype(self):
            return [torch.float16, torch.bfloat16]

    backend_registration._setup_privateuseone_for_python_backend(
        DEVICE, Backend())
    kernels = torch.library.Library('aten', 'IMPL')
    for name in FACTORIES:
        packet, _, overload = name.partition('.')
        op = getattr(getattr(torch.ops.aten, packet), overload or 'default')
        kernels.impl(op, functools.partial(_dispatch, op), 'PrivateUse1')
    # `torch.tensor` copies its values below the tensor subclass.
    kernels.impl('_copy_from', _copy_from, 'PrivateUse1')
    autocast = torch.library.Library('_', 'IMPL')
    autocast.fallback(torch.library.fallthrough_kernel, 'AutocastPrivateUse1')
    return kernels, autocast  # The cache keeps them alive.


class PretendTensor(torch.Tensor):
    """A tensor of the device, with its values in ``on_host``."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_host):
        if not _state.has_float64 and on_host.dtype in (torch.float64,
                                                        torch.complex128):
            raise TypeError(f"The device '{DEVICE}' has no {on_host.dtype}")
        with torch.inference_mode(on_host.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, on_host.shape, on_host.stride(), on_host.storage_offset(),
                dtype=on_host.dtype, device=torch.device(DEVICE, 0))
        tensor.on_host = on_host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, *args, **kwargs or {})

    def tolist(self):
        return self.detach().cpu().tolist()

    def data_ptr(self):
        return self.on_host.data_ptr()

    def as_subclass(self, cls):
        return self  # A real device allows it, but this is a subclass already.

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy

    def __repr__(self):
        return f'PretendTensor({self.on_host})'


class _CheckedCsr:
    """Stands for cuSPARSE, and holds its input to torch's rules."""
    def __init__(self, *parts):
        *tensors, shape = parts
        self.matrix = torch.sparse_csr_tensor(*(t.on_host for t in tensors),
                                              shape, check_invariants=True)

    def __matmul__(self, x):
        for log in _state.logs:
            log.ops.append('cusparse')
        return PretendTensor(self.matrix @ x.on_host)


def _on_host(values):
    return tree_map_only(PretendTensor, lambda tensor: tensor.on_host, values)


def _can_read(*tensors):
    return can_read(*_on_host(tensors))


def _interpret(name, grid, num_warps, tensors, counts, constants):
    from torch_geometric_tgcn.backends.triton import programs
    for log in _state.logs:
        log.ops.append(name)
    given = _on_host([tensors[-1] if t is None else t for t in tensors])
    getattr(programs, name)[grid](*[t.detach().contiguous() for t in given],
                                  *counts, *constants)


def _dispatch(op, /, *args, **kwargs):
    name = op.overloadpacket.__name__
    tensors = [leaf for leaf in tree_leaves((args, kwargs))
               if isinstance(leaf, torch.Tensor)]
    may_mix = name in COPIES or (name in INDEXING and not args[0].is_cpu)
    if not may_mix and any(t.is_cpu and t.dim() > 0 for t in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, "
                           f"but {op} found '{DEVICE}' and 'cpu'")

    target = args[0].device if name == 'copy_' else kwargs.get('device')
    leaves_device = target is not None and target.type != DEVICE
    does_work = not (op.is_view or 'empty' in name or name == '_unsafe_view')
    reads_back = leaves_device or _reads_back(name, args, kwargs)
    if reads_back and _state.captured is not None:
        raise RuntimeError(f"{op} is not permitted during a capture")
    for log in _state.logs if does_work else []:
        log.ops.append(name)
        if reads_back:
            log.read_backs.append(name)

    host_args, host_kwargs = _on_host((args, kwargs))
    if 'device' in kwargs and not leaves_device:
        host_kwargs['device'] = torch.device('cpu')
    try:
        out = op(*host_args, **host_kwargs)
    except IndexError as error:  # It would end a CUDA context.
        raise RuntimeError('device-side assert triggered') from error
    if does_work and _state.captured is not None:
        _state.captured.append((op, host_args, host_kwargs, out))
    if leaves_device:
        return out

    written = {id(t.on_host): t for t in tensors
               if isinstance(t, PretendTensor) and op._schema.is_mutable}
    out = tree_map_only(
        torch.Tensor,
        lambda t: written[id(t)] if id(t) in written else PretendTensor(t),
        out)
    if op.is_view or torch.Tag.inplace_view in op.tags:
        return return_and_correct_aliasing(op, args, kwargs, out)
    return out


def _reads_back(name, args, kwargs):
    if name in INDEXING:
        return any(index is not None and index.dtype == torch.bool
                   for index in args[1])
    if name == 'repeat_interleave':
        return kwargs.get('output_size') is None
    return name in READ_BACKS


def _copy_from(source, target, non_blocking=False):
    return _dispatch(torch.ops.aten.copy_.default, target, source)


@functools.cache
def _worker():
    worker = ProcessPoolExecutor(1, multiprocessing.get_context('spawn'),
                                 initializer=register)
    with mock.patch.dict(os.environ, TRITON_INTERPRET='1'):
        worker.submit(int)  # This starts the process.
    return worker


_load = functools.cache(runpy.run_path)


def _run_test(path, name, arguments):
    """Returns the traceback of a failure: not every error can be pickled."""
    torch.set_num_threads(1)
    seed_everything(0)
    try:
        test = _load(path)[name]
        with pytest.MonkeyPatch.context() as monkeypatch:
            if 'monkeypatch' in inspect.signature(test).parameters:
                arguments['monkeypatch'] = monkeypatch
            test(**arguments)
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None
