"""Trains the members in turn, and then more copies of the best."""
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
import xxhash
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import OneCycleLR
from torch_geometric.data import Data
from tqdm.auto import tqdm

from .. import threads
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
# and by how much directions must lead to count as more than a way of listing.
MAX_LAG, MIN_LEAD = 2.0, 1.0


class Trainer:
    """Adds members to the mixture, which is whole after each of them."""
    def __init__(self, mixture: Mixture, plan: Plan, inputs: Inputs,
                 labels: Labels, seed: int, progress: tqdm) -> None:
        self.mixture, self.plan, self.inputs = mixture, plan, inputs
        self.labels, self.seed, self.progress = labels, seed, progress
        self.left = plan.allowance * (1 + 1e-9)
        # What a member reads when it is scored.
        self.shown = labels.y.index_put(
            (labels.val, ), mixture.task.blank(labels.y, mixture.num_val))

    def run(self) -> None:
        if self.plan.recipes[0].work < THREADED_WORK:
            threads.run_alone(self._add_members)
        else:
            self._add_members()

    def _add_members(self) -> None:
        for recipe in self.plan.recipes:
            if self._is_worth_a_try(recipe):
                self._add_copy(recipe)
        while self.plan.work(recipe := self._most_wanted()) <= self.left:
            self._add_copy(recipe)

    def _is_worth_a_try(self, recipe: Recipe) -> bool:
        members = self.mixture.usable()
        if not members:
            return True
        if self.plan.work(recipe) > (self.plan.allowance / 2 if
                                     recipe.is_directed else self.left):
            return False
        return not recipe.follows or any(
            self.mixture.lag(one.score, self.mixture.usable(one.reads_labels))
            <= MAX_LAG for one in members if one.name in recipe.follows)

    def _most_wanted(self) -> Recipe:
        """Keeps the numbers of copies in proportion to the weights."""
        weights = self.mixture.weights()
        best = max(self.mixture.usable(), key=lambda one: weights.get(
            one.name, 0) / (len(one.copies) + 1))
        return next(one for one in self.plan.recipes if one.name == best.name)

    def _add_copy(self, recipe: Recipe) -> None:
        mixture, val = self.mixture, self.labels.val
        members = {one.name: one for one in mixture.members}
        old = members.get(recipe.name) or Member(
            recipe.name, recipe.network, recipe.options, recipe.reads_labels,
            recipe.is_directed)
        is_extra = recipe.is_directed and not old.copies
        if is_extra:
            self.progress.total += self.plan.work(recipe)
        else:
            self.left -= self.plan.work(recipe)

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
        if is_extra and mixture.lag(new.score, mixture.usable(
                recipe.reads_labels, directions=False)) > -MIN_LEAD:
            new.factors, new.copies = [], []
        mixture.members = list({**members, new.name: new}.values())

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
            network = build(recipe.network, recipe.options).to(device)
            fit(network, data, task=mixture.task.name, epochs=epochs,
                metric=METRICS[mixture.task.name][mixture.metric],
                schedule=schedule, eval_every=EVAL_EVERY, inputs=inputs,
                on_epoch=lambda _: self.progress.update(step),
                **recipe.training)
        network.zero_grad()
        return network


@contextmanager
def _seeded(key: str, device: torch.device) -> Iterator[None]:
    """Leaves the caller's random numbers as they were."""
    seed = xxhash.xxh3_64_intdigest(key.encode()) >> 1
    is_cpu = device.type == 'cpu'
    with torch.random.fork_rng([] if is_cpu else None,
                               device_type='cuda' if is_cpu else device.type):
        (torch.default_generator if is_cpu else torch).manual_seed(seed)
        yield


def _calibration(logits: Tensor, y: Tensor) -> float:
    """The factor on the logits that gives the best probabilities."""
    # The smoothing keeps a few right answers from claiming certainty.
    return min((1.25**power for power in range(-7, 9)), key=lambda factor:
               float(cross_entropy(factor * logits, y,
                                   label_smoothing=1 / (len(y) + 1))))
