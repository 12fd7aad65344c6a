"""A tensor that is dense to its user, and stores only its non-zero values.

An operation takes one of four ways:

- a shortcut, which works on the stored entries;
- a view without gaps shares the tensor's :class:`Memory`, and stays sparse;
- a read gets a dense copy, which is freed after it;
- whatever could write, now or later, turns the memory dense for good.

All but the differentiable shortcuts run below autograd, which therefore sees
an ordinary tensor.
"""
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions.utils import lazy_property
from torch.utils.data import get_worker_info
from torch_geometric.typing import OptTensor

from .. import compat
from ..backends.csr import csr_tensor
from .entries import Entries

DEVICES = ('cpu', 'cuda')
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
VIEWS = {'alias', 'detach', 'expand', 'permute', 'select', 'slice', 'split',
         'split_with_sizes', 'squeeze', 't', 'transpose', 'unbind',
         'unsqueeze', 'view'}
# Methods that reach the memory without an operation of torch.
READERS = {'__repr__', '__format__', 'tolist', 'is_shared', '__float__',
           '__int__', '__bool__', '__complex__'}
EXPOSERS = {'numpy', '__array__', '__dlpack__', 'data_ptr', 'const_data_ptr',
            'storage', 'untyped_storage', 'share_memory_', 'apply_', 'map_',
            'map2_', 'is_set_to'}
SET_DATA = vars(Tensor.__base__)['data'].__set__
# The module `shortcuts` fills these.
ABOVE_AUTOGRAD: dict[Any, Callable[..., OptTensor]] = {}
BELOW_AUTOGRAD: dict[Any, Callable[..., OptTensor]] = {}


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share. It never holds both forms."""
    content: Entries | Tensor


class LoadingMemory(Memory):
    """Reads saved rows on first use, as they are still being loaded."""
    def __init__(self, *rows: Any) -> None:
        self.rows = rows

    @lazy_property
    def content(self) -> Entries:
        return _checked_entries(*self.rows)


class FeatureTensor(Tensor):
    """What :class:`~torch_geometric_tgcn.transforms.SparseFeatures` makes."""
    memory: Memory

    def __new__(cls, memory: Memory, like: Tensor,
                device: torch.device) -> 'FeatureTensor':
        compat.before_assigning_data(_expose)
        tensor = compat.without_memory(cls, like, device)
        tensor.memory = memory
        return tensor

    @staticmethod
    def of(entries: Entries) -> 'FeatureTensor':
        values = entries.values
        like = torch.empty(entries.pattern.shape, dtype=values.dtype,
                           device='meta')
        return FeatureTensor(Memory(entries), like, values.device)

    @classmethod
    @torch.compiler.disable
    def __torch_function__(cls, function: Any, types: Any, args: Any = (),
                           kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, '__name__', '')
        if len(types) > 1:  # Another class decides, as beside a plain tensor.
            others = tuple(kind for kind in types if kind not in (cls, Tensor))
            if others:
                return others[0].__torch_function__(function, others, args,
                                                    kwargs)
        with compat.as_ordinary_tensors():
            if compat.is_profiled():
                compat.let_profiler_see(cls, (args, kwargs))
            if function in ABOVE_AUTOGRAD and compat.is_eager():
                out = ABOVE_AUTOGRAD[function](*args, **kwargs)
                if out is not None:
                    return out
            elif name in READERS or name in EXPOSERS:
                return _call_on_memory(function, name, args, kwargs)
            elif function == SET_DATA:
                return _assign(args[0], _expose(args[1]).detach())
            elif compat.is_extension(function):  # It may read the address.
                compat.map_tensors(_expose, (args, kwargs))
            return function(*args, **kwargs)

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (),
                           kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        with compat.as_ordinary_tensors():
            if parts := compat.decomposition(op):  # In inference mode.
                return parts(*args, **kwargs)
            out = None
            if op in BELOW_AUTOGRAD:
                out = BELOW_AUTOGRAD[op](*args, **kwargs)
            elif name in VIEWS and op.is_view:
                out = _view(op, *args, **kwargs)
            return _run_dense(op, args, kwargs) if out is None else out

    def __reduce_ex__(self, protocol: Any) -> Any:
        entries = entries_of(self)
        if entries is None or _attributes(self):
            return _twin(self, read_dense(self)).__reduce_ex__(protocol)
        return from_rows, (entries.csr.rowptr, entries.csr.col, entries.values,
                           entries.pattern.shape[1])

    def __copy__(self) -> Tensor:
        return _twin(self, FeatureTensor(self.memory, self, self.device))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        out = FeatureTensor(copy.deepcopy(self.memory, memo), self,
                            self.device).requires_grad_(self.requires_grad)
        memo[id(self)] = out
        out.grad = copy.deepcopy(self.grad, memo)
        vars(out).update(copy.deepcopy(_attributes(self), memo))
        return out


@torch.compiler.disable
def sparse_layout(x: FeatureTensor) -> Tensor:
    """Returns x as torch's CSR tensor if it is still sparse, for reading."""
    if (not compat.is_eager() or torch.is_autocast_enabled(x.device.type)
            or (entries := entries_of(x)) is None):
        return x
    return csr_tensor(entries.csr.rowptr.long(), entries.csr.col.long(),
                      entries.values, entries.pattern.shape)


def from_rows(rowptr: Tensor, col: Tensor, values: Tensor,
              width: int) -> Tensor:
    """Opens saved features. Files hold its name and its arguments."""
    like = torch.empty(len(rowptr) - 1, width, dtype=values.dtype,
                       device='meta')
    if values.is_meta:
        return like
    stays_sparse = values.device.type in DEVICES
    if not compat.is_in_legacy_load():
        entries = _checked_entries(rowptr, col, values, width)
        return FeatureTensor.of(entries) if stays_sparse else entries.dense()
    if not stays_sparse:
        raise ValueError(f"Sparse features in torch's older file format cannot"
                         f" be loaded onto '{values.device}'. Pass "
                         f"map_location='cpu', and move them afterwards")
    return FeatureTensor(LoadingMemory(rowptr, col, values, width), like,
                         values.device)


def _checked_entries(rowptr: Tensor, col: Tensor, values: Tensor,
                     width: int) -> Entries:
    try:  # The kernels trust their indices.
        compat.check_rows(rowptr.cpu(), col.cpu(), values.cpu(), width)
    except RuntimeError as error:
        raise ValueError(f"The saved sparse features are damaged: "
                         f"{error}") from error
    return Entries.of_rows(rowptr, col, values, width)


from_rows.__module__ = __package__  # So that this file is free to move.
torch.serialization.add_safe_globals([from_rows])

# The dense tensor ############################################################


def _attributes(x: Tensor) -> dict[str, Any]:
    """The user's, and torch's mark of a parameter."""
    return {name: value for name, value in vars(x).items() if name != 'memory'}


def _twin(x: Tensor, values: Tensor) -> Tensor:
    """A new leaf on the memory of ``values``, with the attributes of x."""
    out = values.detach().requires_grad_(x.requires_grad)
    vars(out).update(_attributes(x))
    return out


def _span(x: Tensor) -> int:
    """The number of places from the first element to the last."""
    return x.numel() and 1 + sum(
        (size - 1) * step for size, step in zip(x.shape, x.stride(),
                                                strict=True))


def _covered(x: Tensor, entries: Entries) -> tuple[Entries, int]:
    """The rows that a view reaches, and its offset in them."""
    height, width = entries.pattern.shape
    first, offset = divmod(int(x.storage_offset()), width)
    end = first - (offset + _span(x)) // -width
    if (first, end) != (0, height):
        entries = entries.select(lambda rows: rows[first:end])
    return entries, offset


def entries_of(x: Any) -> Entries | None:
    """Those of a constant matrix of whole rows, while it is sparse."""
    if not isinstance(x, FeatureTensor) or x.requires_grad or x.dim() != 2:
        return None
    entries, width = x.memory.content, x.size(1)
    if (isinstance(entries, Tensor) or width != entries.pattern.shape[1]
            or not x.is_contiguous() or x.storage_offset() % width):
        return None
    is_whole = x.shape == entries.pattern.shape
    return entries if is_whole else _covered(x, entries)[0]


def read_dense(x: Any) -> Any:
    """A plain tensor with the same values, which nothing may write to."""
    if not isinstance(x, FeatureTensor):
        return x
    entries = x.memory.content
    if isinstance(entries, Tensor):
        return _expose(x)
    entries, offset = _covered(x, entries)
    return entries.dense().as_strided(x.shape, x.stride(), offset)


def _expose(x: Any) -> Any:
    """A plain tensor on the same memory, which is dense from now on."""
    if not isinstance(x, FeatureTensor):
        return x
    with torch.inference_mode(x.is_inference()):
        if isinstance(x.memory.content, Entries):
            x.memory.content = x.memory.content.dense()
        plain = x.memory.content.as_strided(x.shape, x.stride(),
                                            x.storage_offset())
        SET_DATA(x, plain)  # For compiled code that reads its address.
    return plain


def _assign(x: FeatureTensor, plain: Tensor) -> None:
    """Gives x the shape and the memory of a plain tensor."""
    SET_DATA(x, plain)
    x.memory = Memory(plain)


def _call_on_memory(method: Any, name: str, args: Any, kwargs: Any) -> Any:
    x = args[0]
    if name == 'untyped_storage' and get_worker_info() is not None:
        # PyG's loaders only ask it for new memory, and a dense copy in each
        # worker would add up. This storage has no values to read.
        if isinstance(x.memory.content, Entries):
            return torch.UntypedStorage(x.nbytes, device='meta')
    plain = x
    if isinstance(x, FeatureTensor):
        plain = _twin(x, read_dense(x) if name in READERS else _expose(x))
    out = method(plain, *map(read_dense, args[1:]), **kwargs)
    return x if out is plain else out


def _run_dense(op: Any, args: Any, kwargs: Any) -> Any:
    exposed = {id(x): (x, _expose(x))
               for x in compat.aliased_arguments(op, args, kwargs)
               if isinstance(x, FeatureTensor)}
    args, kwargs = compat.map_tensors(
        lambda x: exposed[id(x)][1] if id(x) in exposed else read_dense(x),
        (args, kwargs))
    out = op(*args, **kwargs)
    if op.is_view or not exposed:
        return out
    for x, plain in exposed.values():  # It may have a new shape or storage.
        _assign(x, plain)
    written = {id(plain): x for x, plain in exposed.values()}
    return compat.map_tensors(lambda t: written.get(id(t), t), out)


def _view(op: Any, x: FeatureTensor, *args: Any, **kwargs: Any) -> Any:
    # `Parameter` needs `detach` to keep the class.
    is_detach = op is torch.ops.aten.detach.default
    if isinstance(x.memory.content, Tensor) and not is_detach:
        return None
    with torch.inference_mode(x.is_inference()):
        like = torch.empty(int(x.storage_offset()) + _span(x), dtype=x.dtype,
                           device='meta')
        out = op(like.as_strided(x.shape, x.stride(), x.storage_offset()),
                 *args, **kwargs)
        # To read a column, we would have to build the whole matrix each time.
        if not is_detach and any(
                view.dtype != x.dtype or _span(view) > view.numel()
                for view in ([out] if isinstance(out, Tensor) else out)):
            return None
        return compat.map_tensors(
            lambda view: FeatureTensor(x.memory, view, x.device), out)
