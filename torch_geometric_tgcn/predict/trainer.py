"""Trains the members in turn, and then more copies of the best."""
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import torch
import xxhash
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import OneCycleLR
from torch_geometric.data import Data
from tqdm.auto import tqdm

from .. import draws, threads
from ..train import fit
from ..train.tasks import MULTICLASS
from .budget import Plan
from .labels import Labels
from .mixture import METRICS, Member, Mixture, outputs
from .networks import Inputs, build
from .recipes import Recipe

EVAL_EVERY = 5
# Threads gain little on a graph whose first member has less work in an epoch.
THREADED_WORK = 8e5  # CiteSeer's has 7e5.
# In standard errors: how far a member may lag for its followers to be tried,
# and by how much directions, or a table's reading, must lead to be believed.
MAX_LAG, MIN_LEAD = 2.0, 1.0


class Trainer:
    """Adds members to the mixture, which is whole after each of them.

    With ``trusts_directions``, a directed member needs no lead to stay.
    """
    def __init__(self, mixture: Mixture, plan: Plan, inputs: Inputs,
                 labels: Labels, seed: int, trusts_directions: bool,
                 progress: tqdm) -> None:
        self.mixture, self.plan, self.inputs = mixture, plan, inputs
        self.labels, self.seed, self.progress = labels, seed, progress
        self.trusts_directions = trusts_directions
        self.left = plan.allowance * (1 + 1e-9)
        # What a member reads when it is scored.
        self.shown = labels.y.index_put(
            (labels.val, ), mixture.task.blank(labels.y, mixture.num_val))

    def add_first(self) -> None:
        self._add_copy(self.plan.recipes[0])

    def leads(self, other: 'Trainer') -> bool:
        """Whether the first member is clearly ahead of the other's."""
        return self.mixture.lag(self.mixture.members[0].score,
                                other.mixture.members) <= -MIN_LEAD

    def add_others(self) -> None:
        for recipe in self.plan.recipes[1:]:
            if self._is_worth_a_try(recipe):
                self._add_copy(recipe)
        while self.plan.work(recipe := self._most_wanted()) <= self.left:
            self._add_copy(recipe)

    def _is_worth_a_try(self, recipe: Recipe) -> bool:
        if recipe.is_directed and not recipe.follows:
            return True  # No other member could make up for it.
        if self.plan.work(recipe) > (self.plan.allowance / 2 if
                                     recipe.is_directed else self.left):
            return False
        return not recipe.follows or any(
            self.mixture.lag(one.score, self.mixture.usable(one.reads_labels))
            <= MAX_LAG for one in self.mixture.usable()
            if one.name in recipe.follows)

    def _most_wanted(self) -> Recipe:
        """Keeps the numbers of copies in proportion to the weights."""
        weights = self.mixture.weights()
        best = max(self.mixture.usable(), key=lambda one: weights.get(
            one.name, 0) / (len(one.copies) + 1))
        return next(one for one in self.plan.recipes if one.name == best.name)

    def _add_copy(self, recipe: Recipe) -> None:
        members = {one.name: one for one in self.mixture.members}
        old = members.get(recipe.name) or Member(
            recipe.name, recipe.network, recipe.options, recipe.reads_labels,
            recipe.is_directed)
        is_extra = recipe.is_directed and not old.copies
        if is_extra:
            self.progress.total += self.plan.work(recipe)
        else:
            self.left -= self.plan.work(recipe)

        new = (threads.run_alone(self._with_copy, old, recipe)
               if self.plan.recipes[0].work < THREADED_WORK else
               self._with_copy(old, recipe))
        if is_extra and not self.trusts_directions and self.mixture.lag(
                new.score, self.mixture.usable(recipe.reads_labels,
                                               directions=False)) > -MIN_LEAD:
            new.factors, new.copies = [], []
        self.mixture.members = list({**members, new.name: new}.values())

    def _with_copy(self, old: Member, recipe: Recipe) -> Member:
        mixture, val = self.mixture, self.labels.val
        network = self._train(recipe, len(old.copies))
        shown = self.shown if recipe.reads_labels else None
        factor = 1.0
        if mixture.task is MULTICLASS:
            factor = _calibration(outputs(network, self.inputs, shown)[val],
                                  self.labels.y[val])
        new = replace(old, factors=[*old.factors, factor],
                      copies=[*old.copies, network])
        new.score = mixture.score(
            new.answer(mixture.task, self.inputs, shown)[val],
            self.labels.y[val])
        return new

    def _train(self, recipe: Recipe, copy: int) -> torch.nn.Module:
        inputs, labels, mixture = self.inputs, self.labels, self.mixture
        device, epochs = inputs.x.device, self.plan.epochs(recipe)
        data = Data(x=inputs.x, edge_index=inputs.edges.index,
                    y=labels.y.to(device), train_mask=labels.train,
                    val_mask=labels.val)
        schedule = None
        if 'lr' in recipe.training:
            # At 0.1, ten epochs would make torch divide by zero.
            schedule = partial(OneCycleLR, max_lr=recipe.training['lr'],
                               total_steps=epochs, pct_start=0.101)
        self.progress.set_description(recipe.name)
        step = self.plan.work(recipe) / epochs
        with _seeded(f'{self.seed} {recipe.name} {copy}', device):
            network = build(recipe.network, recipe.options, device)
            fit(network, data, task=mixture.task.name, epochs=epochs,
                metric=METRICS[mixture.task.name][mixture.metric],
                schedule=schedule, eval_every=EVAL_EVERY, inputs=inputs,
                on_epoch=lambda _: self.progress.update(step),
                **recipe.training)
        network.zero_grad()
        return network


def _seeded(key: str, device: torch.device) -> AbstractContextManager:
    return draws.seeded(xxhash.xxh3_64_intdigest(key.encode()) >> 1, device)


def _calibration(logits: Tensor, y: Tensor) -> float:
    """The factor on the logits that gives the best probabilities."""
    # The smoothing keeps a few right answers from claiming certainty.
    return min((1.25**power for power in range(-7, 9)), key=lambda factor:
               float(cross_entropy(factor * logits, y,
                                   label_smoothing=1 / (len(y) + 1))))
