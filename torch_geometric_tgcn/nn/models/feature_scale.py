from typing import Any

import torch
from torch import Tensor

from ...compat import is_eager, require
from ...signals import check_signal, has_sparse_layout, working_dtype
from .feature_columns import (
    changes,
    follow,
    make_recipe,
    pool,
    summarize,
    values_of,
)


class FeatureScale(torch.nn.Module):
    """Undoes the features' units and offsets, and clips wild cells.

    It returns the features, and the factor that gives their rows a root mean
    square length of 1. As in batch normalisation, training measures and
    evaluation uses what was measured. Until then, nothing changes.

    Each number is kept as a mantissa and an integer exponent, so that
    ``half()`` cannot make it overflow.
    """
    # Seven rows: a recipe and a summary, as in `feature_columns`.
    column_mantissa: Tensor
    column_exponent: Tensor
    # The running length, the length when the columns were measured, and the
    # number of rows in the summary.
    total_mantissa: Tensor
    total_exponent: Tensor
    # The number of training calls, or -1 if the columns stay as they are.
    num_batches: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        for name, value in _new_state(max(in_channels, 0)).items():
            self.register_buffer(name, value)
        self.register_load_state_dict_pre_hook(_prepare_checkpoint)

    def reset_parameters(self) -> None:
        self.reset_columns(self.column_mantissa.size(1))
        for buffer in (self.total_mantissa, self.total_exponent,
                       self.num_batches):
            buffer.zero_()

    def reset_columns(self, width: int) -> None:
        for name, value in _new_state(width).items():
            if name.startswith('column'):
                self.get_buffer(name).resize_(value.shape).copy_(value)

    @property
    def running_length(self) -> Tensor:
        return _read(self.total_mantissa, self.total_exponent)[0]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        state = [self.column_mantissa, self.column_exponent,
                 self.total_mantissa, self.total_exponent, self.num_batches]
        has_values, stays_sparse = True, False
        if not torch.jit.is_scripting():
            self._check(x)
            has_values = is_eager() and not x.is_meta
            if has_values:
                x = _in_a_known_layout(x)
                stays_sparse = True
            else:
                x = x.to_dense() if has_sparse_layout(x) else x
                require(x.isfinite(), "'x' holds NaN or an infinite value. "
                        "Call the model uncompiled to see where")
                if self.training:
                    _observe_op(x.detach(), *state)
        if has_sparse_layout(x) and not stays_sparse:  # In TorchScript.
            x = x.to_dense()

        if self.training and has_values:
            out, length = _observe(x.detach() if x.requires_grad else x, state)
            if x.requires_grad:
                out = _changed(x, state)
                length = _length(out)
        else:
            out = _changed(x, state, has_values)
            length = _length(out) if self.training else self.running_length
        scale = length.masked_fill(length == 0, 1).reciprocal()
        if x.dtype == working_dtype(x):
            return out.to(x.dtype), scale.to(x.dtype)
        # In 16 bits, the product with the weights could overflow unscaled.
        out = out.to(scale.dtype) * scale
        return out.to(x.dtype), torch.ones_like(scale)

    def _check(self, x: Tensor) -> None:
        check_signal(x, node_dim=-2)
        if x.is_complex():
            raise ValueError("'TaylorNet' needs real features. Pass both "
                             "parts: 'torch.view_as_real(x).flatten(-2)'")
        width = self.column_mantissa.size(1)
        if torch.jit.is_tracing():
            return
        if width == 0:
            self.reset_columns(x.size(-1))
        elif x.size(-1) != width:
            raise ValueError(f"'x' has {x.size(-1)} features, but the model "
                             f"takes {width}. Set 'in_channels' to match")


def _new_state(width: int) -> dict[str, Tensor]:
    columns = torch.zeros(7, width)
    columns[1], columns[2] = 1, float('inf')
    return {'column_mantissa': columns,
            'column_exponent': torch.zeros(7, width, dtype=torch.int32),
            'total_mantissa': torch.zeros(3),
            'total_exponent': torch.zeros(3, dtype=torch.int32),
            'num_batches': torch.tensor(0)}


def _prepare_checkpoint(module: FeatureScale, state: dict[str, Tensor],
                        prefix: str, *_: Any) -> None:
    """Migrates format 1, and gives a lazy module the checkpoint's width."""
    width = module.column_mantissa.size(1)
    length = state.pop(f'{prefix}running_length', None)
    if length is not None:
        new = {name: value.to(length if value.is_floating_point() else
                              length.device)
               for name, value in _new_state(width).items()}
        _write(new['total_mantissa'][0], new['total_exponent'][0], length)
        # Its weights were trained on the columns as they come.
        new['num_batches'] -= int(length > 0)
        state.update({prefix + name: value for name, value in new.items()})
    elif (columns := state.get(f'{prefix}column_mantissa')) is not None:
        if 0 in (width, columns.size(1)):  # One of the two is lazy.
            module.reset_columns(columns.size(1))


def _in_a_known_layout(x: Tensor) -> Tensor:
    """Dense, CSR without a gradient, or coalesced COO."""
    if not has_sparse_layout(x):
        return x
    if x.dim() != 2 or x.dense_dim() > 0:
        return x.to_dense()
    if x.layout == torch.sparse_csr and not x.requires_grad:
        return x
    return x.to_sparse_coo().coalesce()


def _observe(x: Tensor, state: list[Tensor],
             first_batches: int = 16) -> tuple[Tensor, Tensor]:
    """Learns from a batch, and returns it changed, and its length."""
    out = _changed(x, state)
    length = _length(out)
    if bool(length == 0) and not bool(values_of(x).any()):
        return out, length

    # Measuring costs a few steps' time. So it skips a graph that comes again,
    # and thins out while the batches resemble each other.
    running, measured, num_rows = _read(state[2], state[3]).unbind()
    seen, growth = int(state[4]), float(length / measured)
    has_moved = seen >= first_batches and not 2 / 3 < growth < 3 / 2
    is_due = 0 < seen < first_batches or seen & (seen - 1) == 0
    if seen == 0 or has_moved or (is_due and abs(growth - 1) > 1e-5):
        num_rows = _measure(x, state, num_rows, 0.85 if has_moved else 1.0)
        out = _changed(x, state)
        length = _length(out)
        measured = _mean(measured, length, max(1 / (seen + 1), 0.01))
    _write(state[2], state[3],
           torch.stack([_mean(running, length, 0.1), measured, num_rows]))
    state[4].add_(int(seen >= 0))
    return out, length


def _measure(x: Tensor, state: list[Tensor], num_rows: Tensor,
             past_weight: float) -> Tensor:
    """Adds a batch to the summary, and returns the rows that it then has."""
    x = x if x.dim() == 2 else x.flatten(0, -2)
    old = _read(state[0], state[1])
    old[3] *= past_weight
    summary, num_new = summarize(x, old.dtype)
    summary = pool(old[3:], summary)
    num_rows = past_weight * num_rows + num_new
    recipe = make_recipe(summary, num_rows, x)
    # The words of earlier batches stay within the bounds.
    recipe[2] = recipe[2].maximum(old[2].nan_to_num(posinf=0.0))
    _write(state[0], state[1], torch.cat([recipe, summary]))
    return num_rows


def _changed(x: Tensor, state: list[Tensor],
             has_values: bool = True) -> Tensor:
    recipe = _read(state[0][:3], state[1][:3])
    return x if has_values and not changes(recipe, x) else follow(recipe, x)


# Hides the branches on values from `torch.compile`, and lets the buffers be
# written under `torch.func`.
@torch.library.custom_op('torch_geometric_tgcn::observe_features',
                         mutates_args=('a', 'b', 'c', 'd', 'e'))
def _observe_op(x: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor,
                e: Tensor) -> None:
    _observe(x, [a, b, c, d, e])


@_observe_op.register_vmap
def _(info: Any, dims: tuple, *inputs: Tensor) -> tuple[None, None]:
    if dims[1] is None:  # One model sees all the inputs.
        _observe_op(inputs[0].movedim(dims[0], 0), *inputs[1:])
    else:
        for i in range(info.batch_size):
            _observe_op(*(tensor if dim is None else tensor.select(dim, i)
                          for tensor, dim in zip(inputs, dims, strict=True)))
    return None, None


def _length(x: Tensor) -> Tensor:
    num_rows = max(x.numel() // max(x.size(-1), 1), 1)
    return torch.linalg.vector_norm(values_of(x),
                                    dtype=working_dtype(x)) / num_rows**0.5


def _mean(known: Tensor, new: Tensor, weight: float) -> Tensor:
    new = new.to(known.dtype)
    mean = torch.where(known > 0, torch.lerp(known, new, weight), new)
    return torch.where(new.isfinite(), mean, known)


def _read(mantissa: Tensor, exponent: Tensor) -> Tensor:
    return mantissa * 2**exponent.to(working_dtype(mantissa))


def _write(mantissa: Tensor, exponent: Tensor, values: Tensor) -> None:
    fraction, power = torch.frexp(values)
    mantissa.copy_(fraction)
    exponent.copy_(power)
