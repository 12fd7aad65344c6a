"""Calibrates and weighs the members by their loss on the validation nodes.

Every choice is also made without each part of those nodes in turn. A part's
answers under the choices of the others then give a score that chose nothing.
"""
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..train.tasks import MULTICLASS, REGRESSION, Task
from .labels import as_answer, as_logits
from .mixture import Blend, scaled

FACTORS = 1.3**torch.arange(-9, 10, dtype=torch.float32, device='cpu')
MIN_WEIGHT = 0.02
# The penalties, in nats, that draw the weights together, and the scale and
# shifts of the last calibration to none. They matter where labels are few.
WEIGHT_PENALTY, SCALE_PENALTY, SHIFT_PENALTY = 4.0, 2.0, 5.0
LEVELS = np.linspace(0, 1, 201)


class Calibrated(NamedTuple):
    """A member's best snapshot, and the best factor on its logits."""
    snapshot: int
    factor: float
    answers: list[Tensor]  # As chosen without each part, and lastly with all.


class Stacker:
    """``y`` holds the validation nodes' labels, and ``parts`` its rows."""
    def __init__(self, task: Task, y: Tensor, prior: Tensor,
                 parts: list[Tensor]) -> None:
        self.task, self.y, self.prior = task, y, prior
        self.base = as_logits(task, prior)
        self.parts = parts
        every = torch.arange(len(y))
        self.choosers = [*(every[~torch.isin(every, part)]
                           for part in self.parts), every]

    def calibrate(self, logits: Tensor) -> Calibrated:
        """Takes the shape ``[snapshots, copies, nodes, outputs]``."""
        def answer(index: int) -> Tensor:
            snapshot, factor = divmod(index, len(FACTORS))
            return as_answer(self.task, scaled(
                logits[snapshot], FACTORS[factor], self.base)).mean(dim=0)

        losses = torch.stack([self._losses(answer(index), self.y) for index
                              in range(len(logits) * len(FACTORS))])
        # The penalty keeps a few right answers from claiming certainty.
        penalty = FACTORS.log().square().repeat(len(logits)) / 2
        best = [int((self._total(losses[:, nodes]) + penalty).nan_to_num(
            math.inf).argmin()) for nodes in self.choosers]
        answers = {index: answer(index) for index in set(best)}
        snapshot, factor = divmod(best[-1], len(FACTORS))
        return Calibrated(snapshot, float(FACTORS[factor]),
                          [answers[index] for index in best])

    def held_out(self, answers: Sequence[Tensor]) -> Tensor:
        """Takes each part's rows from the answer that it did not choose."""
        out = torch.empty_like(answers[0])
        for part, answer in zip(self.parts, answers, strict=False):
            out[part] = answer[part]
        return out

    def constant(self) -> Calibrated:
        return Calibrated(0, 1.0, [self.prior.expand(len(self.y), -1)] *
                          len(self.choosers))

    def loss(self, member: Calibrated) -> float:
        return float(self._losses(member.answers[-1], self.y).mean())

    def lead(self, member: Calibrated, other: Calibrated) -> float:
        """By how many standard errors the first one's loss is the lower."""
        gain = (self._losses(other.answers[-1], self.y) -
                self._losses(member.answers[-1], self.y))
        return float(gain.mean() * len(gain)**0.5 /
                     (gain.std(correction=0) + 1e-12))

    def weights(self, members: dict[str, Calibrated],
                turn: int = -1) -> dict[str, float]:
        nodes = self.choosers[turn]
        answers = torch.stack([one.answers[turn][nodes]
                               for one in members.values()])
        y = self.y[nodes]
        if self.task is MULTICLASS:  # Only the right class counts.
            answers = answers.take_along_dim(y[None, :, None], dim=2)
            y = torch.zeros_like(y)
        answers = answers.double()

        def objective(raw: Tensor) -> Tensor:
            weights = raw.softmax(dim=0)
            mixed = torch.tensordot(weights, answers, dims=1)
            return (self._total(self._losses(mixed, y)) +
                    WEIGHT_PENALTY * weights @ raw.log_softmax(dim=0))

        weights = _minimize(objective, len(members)).softmax(dim=0)
        weights[weights < MIN_WEIGHT] = 0
        return {name: float(weight / weights.sum()) for name, weight
                in zip(members, weights, strict=True) if weight > 0}

    def blend(self, members: dict[str, Calibrated]) -> tuple[Blend, Tensor]:
        """Also returns the answers that the validation labels did not choose.
        """
        blends, answers = zip(*(self._blend(members, turn) for turn
                                in range(len(self.choosers))), strict=True)
        answer = self.held_out(answers)
        if self.task is not REGRESSION:
            return blends[-1], answer
        errors = [column[~column.isnan()].numpy()
                  for column in (answer - self.y).abs().t()]
        return blends[-1]._replace(
            num_errors=list(map(len, errors)),
            errors=[np.quantile(column, LEVELS).tolist() if len(column) else []
                    for column in errors]), answer

    def _blend(self, members: dict[str, Calibrated],
               turn: int) -> tuple[Blend, Tensor]:
        blend = Blend(self.weights(members, turn))
        mixed = blend.mix({name: one.answers[turn]
                           for name, one in members.items()})
        if self.task is not REGRESSION:
            nodes = self.choosers[turn]
            logits = as_logits(self.task, mixed[nodes].double())

            def objective(raw: Tensor) -> Tensor:
                answer = as_answer(self.task, raw[1:] + scaled(
                    logits, raw[0].exp(), self.base))
                return (self._losses(answer, self.y[nodes]).sum() +
                        SCALE_PENALTY * raw[0]**2 +
                        SHIFT_PENALTY * raw[1:].square().sum())

            raw = _minimize(objective, 1 + len(self.base))
            blend = blend._replace(scale=float(raw[0].exp()),
                                   shift=raw[1:].tolist())
        return blend, blend.calibrated(self.task, mixed, self.base)

    def _losses(self, answer: Tensor, y: Tensor) -> Tensor:
        """Each node's log loss, or its squared error."""
        if self.task is MULTICLASS:
            return -(answer.gather(1, y[:, None]).flatten() + 1e-7).log()
        known, y = ~y.isnan(), y.nan_to_num()
        cells = ((answer - y).square() if self.task is REGRESSION else
                 -((1 - y - answer).abs() + 1e-7).log())
        return (cells * known).sum(dim=1)

    def _total(self, losses: Tensor) -> Tensor:
        """The negative log-likelihood, for numbers under a normal law."""
        total = losses.sum(dim=-1)
        if self.task is REGRESSION:
            return losses.size(-1) / 2 * (total + 1e-12).log()
        return total


def _minimize(objective: Callable[[Tensor], Tensor], size: int) -> Tensor:
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        raw = torch.tensor(values, requires_grad=True)
        value = objective(raw)
        return value.item(), torch.autograd.grad(value, raw)[0].numpy()

    return torch.from_numpy(minimize(
        with_gradient, np.zeros(size), jac=True, method='L-BFGS-B',
        bounds=[(-15, 15)] * size, options={'maxiter': 30, 'ftol': 1e-6}).x)
