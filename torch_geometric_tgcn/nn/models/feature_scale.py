from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.typing import OptTensor

from ... import compat
from ...features import FeatureTensor, sparse_layout
from ...signals import (
    check_signal,
    has_sparse_layout,
    precisely,
    working_dtype,
)
from . import feature_columns as columns

# For each module's `centre`: its last recipes, and the lengths that they gave.
_CALLS = WeakIdKeyDictionary()


class State(NamedTuple):
    """The buffers. The measures start at 0 and are divided by ``is_measured``,
    so an average of models is right even if some of them never measured."""
    centre: Tensor
    size: Tensor
    bound: Tensor
    history: Tensor  # The summaries of the last batches measured, last first.
    is_measured: Tensor
    running_length: Tensor  # Format 1 has only this, and never measures.
    # If the whole history comes from one batch, this is that batch's root mean
    # square row norm, and otherwise 0. It is -1 in a new module, whose model
    # has not been trained on any features yet.
    known_length: Tensor
    # It counts batches, to decide when to measure next, and each measurement
    # sets it back. It is -1 after loading a checkpoint of format 1 that was
    # never in training mode. Such a module scales each batch by that batch's
    # own row norm.
    num_batches: Tensor


class FeatureScale(torch.nn.Module):
    """Undoes the features' units and offsets, and clips wild cells.

    It returns the features, and the factor that gives their rows a root mean
    square length of 1. As in batch normalisation, training measures and
    evaluation uses what was measured. A new module also measures in its first
    call with gradients, so that a model can train wholly in evaluation mode.
    """
    centre: Tensor
    size: Tensor
    bound: Tensor
    history: Tensor
    is_measured: Tensor
    running_length: Tensor
    known_length: Tensor
    num_batches: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        for name, value in _zeros(max(in_channels, 0), torch.empty(0)).items():
            self.register_buffer(name, value)
        self.reset_parameters()
        self.register_load_state_dict_pre_hook(_prepare_checkpoint)

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()
        self.known_length.fill_(-1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        state = State(self.centre, self.size, self.bound, self.history,
                      self.is_measured, self.running_length, self.known_length,
                      self.num_batches)
        out, length = _changed(x, state, self.training)
        if length is None:
            weight = state.is_measured.masked_fill(state.is_measured == 0, 1)
            length = (_length(out) if self.training else
                      state.running_length / weight)
            if compat.may_hold_any(state.num_batches < 0):
                length = torch.where(state.num_batches < 0, _length(out),
                                     length)
        scale = length.masked_fill(length == 0, 1).reciprocal()
        if x.dtype == working_dtype(x):
            return out.to(x.dtype), scale.to(x.dtype)
        # In 16 bits, the product with the weights could overflow unscaled.
        out = out.to(scale.dtype) * scale
        return out.to(x.dtype), torch.ones_like(scale)

    def _apply(self, fn: Callable[[Tensor], Tensor],
               recurse: bool = True) -> 'FeatureScale':
        # In 16 bits, a centre such as a year is rounded, and a size overflows.
        return super()._apply(partial(precisely, fn), recurse)


def _zeros(width: int, like: Tensor) -> dict[str, Tensor]:
    shapes = [(width, )] * 3 + [(8, 5, width)] + [()] * 4
    return {name: like.new_zeros(shape, dtype=working_dtype(like))
            for name, shape in zip(State._fields, shapes, strict=True)}


def _set_width(state: State, width: int) -> None:
    for buffer in (state.centre, state.size, state.bound, state.history):
        buffer.resize_(*buffer.shape[:-1], width).zero_()


def _prepare_checkpoint(module: FeatureScale, saved: dict[str, Tensor],
                        prefix: str, *_: Any) -> None:
    """Migrates format 1, and gives a lazy module the checkpoint's width."""
    width, centre = len(module.centre), saved.get(f'{prefix}centre')
    if centre is not None and 0 in (width, len(centre)):
        _set_width(State(*module.buffers()), len(centre))
    elif centre is None and f'{prefix}running_length' in saved:
        new = _zeros(width, length := saved[f'{prefix}running_length'])
        new['running_length'] += length
        new['num_batches'] -= (length == 0).int()
        saved.update({prefix + name: value for name, value in new.items()})


@compat.unless_traced
def _check(x: Tensor, state: State) -> None:
    check_signal(x, node_dim=-2)
    if x.is_complex():
        raise ValueError("The model needs real features. Pass both parts: "
                         "'torch.view_as_real(x).flatten(-2)'")
    if (width := len(state.centre)) == 0:
        _set_width(state, x.size(-1))
    elif x.size(-1) != width:
        raise ValueError(f"'x' has {x.size(-1)} features, but the model takes "
                         f"{width}. Set 'in_channels' to match")


def _recipe(state: State) -> Tensor:
    weight = state.is_measured  # Without a measure, these are 0 / 0.
    return torch.stack([(state.centre / weight).nan_to_num(),
                        (state.size / weight).nan_to_num(1.0),
                        (state.bound / weight).nan_to_num(float('inf'))])


def _length(x: Tensor) -> Tensor:
    num_rows = max(x.numel() // max(x.size(-1), 1), 1)
    return torch.linalg.vector_norm(columns.values_of(x),
                                    dtype=working_dtype(x)) / num_rows**0.5


def _observe(x: Tensor, state: State, first_batches: int = 16,
             period: int = 256) -> tuple[Tensor, Tensor, Tensor]:
    """Learns from a batch. Returns it changed, its length and the recipe."""
    recipe, running = _recipe(state), float(state.running_length)
    out = columns.follow_if_needed(recipe, x)
    length = _length(out)
    if bool(length == 0) and not bool(columns.values_of(x).any()):
        return out, length, recipe

    # Measuring costs a few steps' time, so most batches go without.
    weight, seen = float(state.is_measured), int(state.num_batches)
    is_first = running == 0 or 0 < weight < 1  # An average starts afresh too.
    is_due = (not first_batches <= seen < first_batches + period
              or not 2 / 3 * running < float(length) < 3 / 2 * running)
    if is_first or (weight > 0 and is_due and length != state.known_length):
        rows = x if x.dim() == 2 else x.flatten(0, -2)
        summary = columns.summarize(rows, recipe.dtype)
        past = summary.expand_as(state.history) if is_first else state.history
        state.history.copy_(torch.cat([summary[None], past[:-1]]))
        pooled, is_far = columns.pool(state.history)
        recipe = columns.make_recipe(pooled, rows, state.bound)
        for i, buffer in enumerate([state.centre, state.size, state.bound]):
            buffer.copy_(recipe[i])
        out = columns.follow_if_needed(recipe, x)
        length = _length(out)
        state.is_measured.fill_(1)
        state.known_length.copy_(length * (state.history == summary).all())
        # Other units are measured batch by batch, until they are the usual.
        is_new = bool((is_far & (summary[0] * len(rows) >= 16)).any())
        seen = min(seen, first_batches - 1 - len(past) // 2 * int(is_new))
    state.num_batches.fill_(seen + 1)
    if 0 < float(length) < float('inf'):
        state.running_length.lerp_(length.to(recipe.dtype),
                                   1.0 if is_first else 0.1)
    return out, length, recipe


def _observe_if_new(x: Tensor, state: State) -> None:
    if bool((state.known_length < 0) & (state.is_measured == 0)):
        _observe(x, state)
        # Halving the measures and `is_measured` keeps their ratios, and so the
        # output. The first training batch then measures again.
        for buffer in [state.centre, state.size, state.bound,
                       state.is_measured, state.running_length]:
            buffer.mul_(0.5)


def _scripted(x: Tensor, state: State,
              training: bool) -> tuple[Tensor, OptTensor]:
    x = x.to_dense()
    if not training and torch.is_grad_enabled():
        _observe_if_new(x.detach(), state)
    recipe = _observe(x.detach(), state)[2] if training else _recipe(state)
    return columns.follow_if_needed(recipe, x), None


@compat.in_script(_scripted)
def _changed(x: Tensor, state: State,
             training: bool) -> tuple[Tensor, OptTensor]:
    """Returns the changed features, and their length if it is at hand."""
    _check(x, state)
    x = sparse_layout(x) if isinstance(x, FeatureTensor) else x
    if has_sparse_layout(x):
        if not compat.has_values(x) or x.dim() != 2 or x.dense_dim() > 0:
            x = x.to_dense()
        elif x.layout != torch.sparse_csr or x.requires_grad:
            x = x.to_sparse_coo().coalesce()
    if not compat.has_values(x):
        compat.require(x.isfinite(), "'x' holds NaN or an infinite value. "
                       "Call the model uncompiled to see where")
        if training or (torch.is_grad_enabled() and compat.is_compiled()):
            _observe_op(x.detach(), list(state), training)
        return columns.follow(_recipe(state), x), None

    calls = _CALLS.setdefault(state.centre, [])
    values = x.detach() if x.requires_grad else x
    if training and not compat.is_in_backward():
        out, length, recipe = _observe(values, state)
        calls[:] = [(recipe, length), *calls[:15]]
        if not x.requires_grad:
            return out, length
    elif training:  # Activation checkpointing repeats a call. Find which.
        for i, (recipe, length) in enumerate(calls):
            out = columns.follow_if_needed(recipe, values)
            if _length(out).to(length).isclose(length, 1e-6, 0):
                calls.append(calls.pop(i))  # Its batch may have come before.
                return columns.follow_if_needed(recipe, x), None
    elif torch.is_grad_enabled():
        _observe_if_new(values, state)
    return columns.follow_if_needed(_recipe(state), x), None


# Hides the branches on values from `torch.compile`, and lets the buffers be
# written under `torch.func`.
@torch.library.custom_op('torch_geometric_tgcn::observe_features',
                         mutates_args=['state'])
def _observe_op(x: Tensor, state: list[Tensor], training: bool) -> None:
    (_observe if training else _observe_if_new)(x, State(*state))


@_observe_op.register_vmap
def _(info: Any, dims: tuple, x: Tensor, state: list[Tensor],
      training: bool) -> tuple:
    if dims[1][0] is None:  # One model sees all the inputs.
        return _observe_op(x.movedim(dims[0], 0), state, training), None
    for i in range(info.batch_size):
        own = [part.select(dims[1][j], i) for j, part in enumerate(state)]
        _observe_op(x if dims[0] is None else x.select(dims[0], i), own,
                    training)
    return None, None
