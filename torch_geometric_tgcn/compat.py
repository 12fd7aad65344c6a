"""Every private name of torch and PyG that we need, and every test of how a
call is run. A new release of either that breaks us is mended here.
"""
import ctypes
import traceback
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.nn import Linear, MessagePassing

F = TypeVar('F', bound=Callable[..., Any])
Conversion = Callable[[Tensor], Tensor]
# For an op that runs Python on every call, which a CUDA graph would skip.
OP_OPTIONS: dict[str, Any] = dict(mutates_args=(),
                                  tags=(torch.Tag.cudagraph_unsafe, ))
# The dot product of two gathered rows for each entry of compressed rows.
bag_dots = torch.ops.aten._embedding_bag_per_sample_weights_backward


def c_symbols() -> ctypes.CDLL:
    """Those of torch and the libraries that it loads, except on Windows."""
    return ctypes.CDLL(torch._C.__file__)


# TorchScript #################################################################


def in_script(twin: Callable[..., Any]) -> Callable[[F], F]:
    """Makes TorchScript compile ``twin`` in place of the function."""
    def decorate(function: F) -> F:
        vars(function)['__prepare_scriptable__'] = lambda: twin
        return function

    return decorate


def nothing(a: Any = None, b: Any = None, c: Any = None,
            d: Any = None) -> None:
    pass


def never(a: Any = None, b: Any = None) -> bool:
    return False


def always(a: Any = None, b: Any = None) -> bool:
    return True


def unless_traced(check: Callable[..., None]) -> Callable[..., None]:
    """Skips a check of shapes in a trace, which would fix them."""
    @in_script(getattr(check, '__prepare_scriptable__', lambda: check)())
    @wraps(check)
    def checked(*args: Any) -> None:
        if not torch.jit.is_tracing():
            check(*args)

    return checked


# How a call is run ###########################################################


def is_transforming() -> bool:
    """Whether :mod:`torch.func` or forward-mode autograd is at work."""
    return (torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad._current_level >= 0)


@in_script(never)
def is_eager() -> bool:
    """Whether the call runs on real values, and nothing records it."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing()
                or is_transforming() or torch._C._len_torch_dispatch_stack())


def is_compiled() -> bool:
    """Whether :func:`torch.compile` records a call that may use our ops."""
    # In torch 2.8, `is_exporting()` is also true under `torch.compile`.
    return (torch.compiler.is_compiling()
            and not torch.compiler._is_exporting_flag
            and not is_transforming())


def is_captured(tensor: Tensor) -> bool:
    """Whether a CUDA graph records the work on it, to run that later."""
    return (tensor.is_cuda and torch.cuda.is_initialized()
            and torch.cuda.is_current_stream_capturing())


@in_script(never)
def has_values(tensor: Tensor) -> bool:
    """Whether Python can read the values now."""
    return is_eager() and not (tensor.is_meta or is_captured(tensor))


@in_script(always)
def may_hold_any(mask: Tensor) -> bool:
    """False only where the values can be read, and none is true."""
    return not has_values(mask) or bool(mask.count_nonzero())


@in_script(nothing)
def require(condition: Tensor, message: str) -> None:
    """Raises unless ``condition`` is true throughout.

    A traced, scripted, exported or captured program carries no such check.
    """
    if is_compiled():
        torch._assert_async(condition.all(), message)
    elif has_values(condition) and not condition.all():
        raise ValueError(message)


def is_plain(x: Tensor) -> bool:
    """False for a batch of gradients, which cannot be written into place."""
    return not (torch._C._functorch.is_legacy_batchedtensor(x)
                or torch._C._functorch.is_functorch_wrapped_tensor(x))


def identity_of(options: Hashable, inputs: tuple[object, object],
                tensors: Sequence[Tensor]) -> Hashable:
    """Equal only for the same objects, with no edit through torch in between.

    It is ``None`` for tensors of inference mode, which count no edits.
    """
    try:
        return (options, *map(id, inputs), getattr(inputs[0], '_version', 0),
                *[(t.data_ptr(), t._version, t.shape, t.stride(), t.dtype)
                  for t in tensors])
    except RuntimeError:
        return None


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_last_backward() -> bool:
    """Whether the running backward pass frees its graph."""
    return not torch._C._autograd._get_current_graph_task_keep_graph()


def is_in_legacy_load() -> bool:
    """Whether ``torch.load`` is opening its older format, in which tensors get
    their values only after all objects are built.
    """
    return any(frame.f_code is torch.serialization._legacy_load.__code__
               for frame, _ in traceback.walk_stack(None))


# Modules #####################################################################


def has_call_hooks(module: Module, is_called: bool) -> bool:
    """Whether a hook may change the module's input or output.

    If it ``is_called``, those that only make its weights do not count: PyG's
    lazy sizes, and torch's pruning and norms.
    """
    return bool(module._forward_hooks) or not all(
        is_called and hook.__module__.startswith(
            ('torch.nn.utils.', 'torch_geometric.nn.'))
        for hook in module._forward_pre_hooks.values())


def runs_bare(module: Module) -> bool:
    """Whether calling the module only runs its class's ``forward``."""
    return not (module._forward_hooks or module._forward_pre_hooks
                or module._backward_hooks or module._backward_pre_hooks
                or module._compiled_call_impl or 'forward' in vars(module)
                or torch.nn.modules.module._has_any_global_hook())


def has_any_hooks(module: Module) -> bool:
    """The hook that gives PyG's lazy ``Linear`` its size does not count."""
    return any(
        getattr(hook, '__func__', None) is not Linear.initialize_parameters
        for name, hooks in vars(module).items() if name.endswith('_hooks')
        for hook in hooks.values())


def patched_methods(module: Module) -> list[str]:
    """The names of the methods that are set on the instance."""
    # PyG sets `propagate` to these, for `explain` and `decomposed_layers`.
    own = [getattr(module, name, None)
           for name in ('_orig_propagate', '_jinja_propagate')]
    return [name for name, value in vars(module).items()
            if callable(getattr(type(module), name, None))
            and value not in own]


def is_watched(layer: MessagePassing) -> bool:
    """Whether an explainer or a hook waits for the layer's messages."""
    return bool(
        layer._explain or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks or layer._message_forward_pre_hooks
        or layer._message_forward_hooks or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks or has_fused_hooks(layer))


def has_fused_hooks(layer: MessagePassing) -> bool:
    return bool(layer._message_and_aggregate_forward_pre_hooks
                or layer._message_and_aggregate_forward_hooks)


def has_own_propagate(layer: MessagePassing) -> bool:
    # PyG gives each class a generated `propagate`, in a module so named.
    propagate = type(layer).propagate
    if not (propagate is MessagePassing.propagate
            or propagate.__module__.endswith('_propagate')):
        return True
    return ('propagate' in layer.__dict__
            and 'propagate' in patched_methods(layer))


def forget_slices(data: Any) -> None:
    """Makes a batch refuse to be cut into its graphs."""
    if hasattr(data, '_slice_dict'):
        del data._slice_dict


# Tensor subclasses ###########################################################

CONVERT = torch.ops.aten._to_copy.default
_ATEN = torch.library.Library('aten', 'IMPL')
as_ordinary_tensors = torch._C.DisableTorchFunctionSubclass
_OPS = (torch._ops.OpOverloadPacket, torch._ops.OpOverload)
# A CPU build of torch 2.8 lacks it.
_REFUSE_READS = getattr(torch._C, '_set_storage_data_ptr_access_error_msg',
                        None)
# Torch 2.11 lacks it.
_ALLOW_READS = getattr(torch._C, '_clear_storage_data_ptr_access_error_msg',
                       None)


def without_memory(cls: Any, like: Tensor, device: torch.device) -> Any:
    """A tensor laid out as ``like``, which refuses to give its address."""
    tensor = Tensor._make_wrapper_subclass(
        cls, like.shape, like.stride(), like.storage_offset(),
        dtype=like.dtype, device=device)
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    if _REFUSE_READS is not None and not is_profiled():
        with as_ordinary_tensors():
            _REFUSE_READS(tensor.untyped_storage()._cdata, (
                "Sparse features have no dense memory to read, as "
                "'torch.jit.save' or a C++ extension does. Use 'x + 0'"))
    return tensor


def is_profiled() -> bool:
    return torch.autograd.profiler._is_profiler_enabled


def let_profiler_see(cls: type[Tensor], values: Any) -> None:
    """It notes each address, and would log an error on each refusal."""
    for value in tree_leaves(values):
        if _ALLOW_READS is not None and isinstance(value, cls):
            _ALLOW_READS(value.untyped_storage()._cdata)


@cache
def before_assigning_data(prepare: Callable[[Tensor], object]) -> None:
    """Makes ``other.data = x`` call ``prepare(x)`` where x is of a subclass.

    torch would take x's memory unasked. It first runs only this one op. This
    changes torch for the whole process, so call it only once such an x exists.
    """
    op = torch.ops.aten._has_compatible_shallow_copy_type.default

    def kernel(target: Tensor, source: Tensor) -> bool:
        with as_ordinary_tensors():
            prepare(source)
            return op.decompose(target, source)

    _ATEN.impl(op, kernel, 'PythonTLSSnapshot')  # Plain tensors skip it.


def map_tensors(function: Conversion, values: Any) -> Any:
    return tree_map_only(Tensor, function, values)


def decomposition(op: Any) -> Callable[..., Any] | None:
    """The kernel of an op that torch defines by other ops."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return partial(op._op_dk, key)
    return None


def is_extension(function: Any) -> bool:
    """Whether it is an op that another package adds to ``torch.ops``."""
    return isinstance(function, _OPS) and not str(function).startswith('aten.')


def aliased_arguments(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """Those that an op may write to, or keep a view of."""
    # These do not declare it. Among them are the collectives of `distributed`.
    if op.namespace != 'aten' or op.overloadpacket is torch.ops.aten.set_:
        return tree_leaves((args, kwargs))
    return tree_leaves([
        args[i] if i < len(args) else kwargs.get(argument.name)
        for i, argument in enumerate(op._schema.arguments)
        if argument.alias_info is not None])


def check_rows(rowptr: Tensor, col: Tensor, values: Tensor,
               width: int) -> None:
    """Raises unless these are compressed rows with increasing columns."""
    torch._validate_sparse_csr_tensor_args(rowptr, col, values,
                                           (len(rowptr) - 1, width))
