from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..compat import is_eager
from ..kernels.sparse import add_into
from .affine import affine


class Operator(ABC):
    """A square matrix S. Its methods take dense features of 32 or 64 bits."""
    sends_messages = False

    @property
    def requires_grad(self) -> bool:
        """Whether S may need a gradient, for which a product keeps its x."""
        return True

    @abstractmethod
    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        """Returns ``S @ x + add`` in new memory."""

    def shifted(self, shift: Tensor) -> 'Operator':
        """Returns ``S + diag(shift)``, for a shift shaped to multiply x."""
        return Shifted(self, shift)

    def apply_weighted(self, x: Tensor, weight: Tensor,
                       add: OptTensor) -> Tensor:
        """Returns ``S @ x @ weight.T + add``, in an eager call on a CPU."""
        return self.apply(affine(None, x, weight), add)

    def apply_at_once(self, x: Tensor, weight: Tensor,
                      bias: OptTensor) -> OptTensor:
        """The same on a GPU, if one launch gives it."""
        return None

    def apply_adding(self, x: Tensor, factor: Tensor, add: Tensor) -> Tensor:
        """Returns ``S @ x + factor * add``."""
        return _accumulate(self.apply(x), add, factor)

    def powers(self, x: Tensor, K: int) -> Iterator[Tensor]:
        """Yields ``S^k @ x`` for k from 0 to K."""
        yield x
        for _ in range(K):
            x = self.apply(x)
            yield x

    def polynomial(self, theta: Tensor, x: Tensor) -> Tensor:
        """Returns the sum of ``theta[k] * S^k @ x``."""
        factors = theta.unbind(0)
        return self.horner(x, len(factors) - 1, factors)

    def horner(self, terms: Tensor | Callable[[int], OptTensor], K: int,
               theta: Sequence[Tensor] = (), add: OptTensor = None) -> Tensor:
        """Returns ``add`` plus the sum of ``theta[k] * S^k @ terms(k)``.

        A tensor is the term of every power. Other terms are held one at a
        time, and any but the last may be ``None``.
        """
        out = terms if isinstance(terms, Tensor) else terms(K)
        assert out is not None
        if theta:
            out = theta[K] * out
        for k in reversed(range(K)):
            if isinstance(terms, Tensor):
                out = self.apply_adding(out, theta[k], terms)
            elif k > 0 and not theta and (torch.is_grad_enabled()
                                          or not is_eager()):
                out = self.apply(out, terms(k))  # One step for autograd.
            else:
                out = self.apply(out, add if k == 0 else None)
                out = _accumulate(out, terms(k), theta[k] if theta else None)
        return plus(out, add) if K == 0 or isinstance(terms, Tensor) else out


class Shifted(Operator):
    def __init__(self, base: Operator, shift: Tensor) -> None:
        self.base, self.shift = base, shift
        self.sends_messages = base.sends_messages

    def apply(self, x: Tensor, add: OptTensor = None) -> Tensor:
        return self.base.apply(x, add) + self.shift.to(x.dtype) * x


def plus(out: Tensor, add: OptTensor) -> Tensor:
    return out if add is None else out + add


def _accumulate(out: Tensor, term: OptTensor, factor: OptTensor) -> Tensor:
    if term is None:
        return out
    if not is_eager():  # `vmap` may have batched the term alone.
        return out + (term if factor is None else factor * term)
    return add_into(out, term, factor)
