"""Trains the cheap members first, and then those that their losses point to.
"""
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
import xxhash
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask
from tqdm.auto import tqdm

from .. import draws
from ..train import History, fit
from . import report
from .aggregates import GraphInputs, Rows
from .budget import MAX_WORK, Plan
from .labels import Labels, split_nodes, without_own
from .mixture import Blend, Member, Mixture, blend_name
from .networks import build, outputs
from .recipes import Recipe
from .row_models import ROW_MODELS, State, one_cycle, snapshot_steps
from .stacking import Calibrated, Stacker

# In standard errors: a lead that decides what is tried next, and the lead that
# directions need to be believed.
CLEAR_LEAD, MIN_LEAD = 2.0, 1.0
# A member that reads labels needs this weight for its twin to be trained.
TWIN_WEIGHT = 0.3
SIMPLE = ('features', 'taylornet', 'consistent')


@dataclass
class Trial:
    """For each copy: every fold's snapshots, and their validation logits."""
    recipe: Recipe
    snapshots: list[list[State]] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)


class Trainer:
    """A mixture can be made of what is finished, at any time.

    With ``trusts_directions``, a directed member needs no lead to stay.
    """
    def __init__(self, plan: Plan, inputs: GraphInputs, labels: Labels,
                 seed: int, trusts_directions: bool, progress: tqdm) -> None:
        self.plan, self.inputs, self.labels = plan, inputs, labels
        self.seed, self.progress = seed, progress
        self.trusts_directions = trusts_directions
        self.task, self.left = labels.targets.task, plan.allowance
        self.folds = labels.folds[:plan.num_folds]
        y = labels.y[torch.cat([val for _, val in self.folds])]
        sizes = [len(val) for _, val in self.folds]
        self.stacker = Stacker(
            self.task, y, inputs.aggregates.prior,
            list(torch.arange(len(y)).split(sizes)) if len(sizes) > 1 else
            split_nodes(y, seed))
        self.trials: dict[str, tuple[Trial, Calibrated]] = {}
        self.left_out: set[str] = set()

    def run(self) -> None:
        plan = self.plan
        self.progress.reset(sum(plan.work(recipe, plan.steps(recipe))
                                for recipe in plan.recipes) * (1 + 1e-6))
        for recipe in plan.recipes:
            self.progress.total -= plan.work(recipe, plan.steps(recipe))
            if self._is_worth_a_try(recipe):
                self._add_copy(Trial(recipe))
        weights = self.stacker.weights(self._usable())
        for name in sorted(weights, key=weights.__getitem__, reverse=True):
            if self.trials[name][0].recipe.steps > 1:  # Else copies are alike.
                for _ in range(1, plan.num_copies(weights[name])):
                    self._add_copy(self.trials[name][0])

    def mixture(self, metric: str) -> tuple[Mixture, dict[str, report.Scores]]:
        stacker, task = self.stacker, self.task
        blends: dict[str, Blend] = {}
        found: dict[tuple[str, ...], tuple[Blend, Tensor]] = {}
        for labels in (False, True):
            for directions in (False, True):
                usable = self._usable(labels, directions)
                if (names := tuple(usable)) not in found:
                    found[names] = stacker.blend(usable)
                blends[blend_name(labels, directions)], answer = found[names]

        members, answers = [], {}
        for name, (trial, calibrated) in self.trials.items():
            recipe = trial.recipe
            answers[name] = stacker.held_out(calibrated.answers)
            is_used = any(name in blend.weights for blend in blends.values())
            copies = [states[calibrated.snapshot]
                      for states in trial.snapshots if is_used]
            members.append(Member(
                name, recipe.network, recipe.options, recipe.reads_labels,
                recipe.is_directed,
                report.held_out_score(task, metric, answers[name], stacker.y,
                                      stacker.parts),
                [calibrated.factor] * len(copies), copies))
        mixture = Mixture(task, metric, len(stacker.y), members, blends,
                          self._reach(), stacker.base.tolist())
        return mixture, report.all_scores(
            task, stacker.y, stacker.parts, answer,
            stacker.constant().answers[0], answers.get('features'))

    def _usable(self, labels: bool = True,
                directions: bool = True) -> dict[str, Calibrated]:
        return {name: one for name, (trial, one) in self.trials.items()
                if name not in self.left_out
                and (labels or not trial.recipe.reads_labels)
                and (directions or not trial.recipe.is_directed)}

    def _is_worth_a_try(self, recipe: Recipe) -> bool:
        name, usable = recipe.name, self._usable()
        free = self._usable(labels=False)

        def lag(name: str, rivals: dict[str, Calibrated]) -> float:
            return -self._lead(self.trials[name][1], rivals)

        def has_signal(name: str) -> bool:
            return self.stacker.lead(usable[name],
                                     self.stacker.constant()) > CLEAR_LEAD

        if name == 'directed':
            return (self.trusts_directions
                    or lag('mlp+directions', free) < CLEAR_LEAD)
        if name == 'directed+labels':
            return 'directed' in usable
        if (twin := f'{name}+labels') in usable:
            return self.stacker.weights(usable).get(twin, 0) >= TWIN_WEIGHT
        if name == 'consistent':  # It takes it that neighbours are alike.
            return ('taylornet' in usable
                    and lag('taylornet', free) < CLEAR_LEAD
                    and ('propagation' not in usable
                         or has_signal('propagation')))
        if recipe.network != 'residual' or self.plan.budget > 1:
            return True
        # Depth seldom pays where a simple member has already found the most.
        margin = MIN_LEAD if len(self.inputs.aggregates.words) else 0
        return not any(has_signal(name) and lag(name, usable) <= margin
                       for name in SIMPLE if name in usable)

    def _lead(self, member: Calibrated,
              rivals: dict[str, Calibrated]) -> float:
        """Over the best of the rivals, in standard errors."""
        return self.stacker.lead(member,
                                 min(rivals.values(), key=self.stacker.loss))

    def _add_copy(self, old: Trial) -> None:
        recipe, plan = old.recipe, self.plan
        on_rows = recipe.network in ROW_MODELS
        if on_rows and not old.logits:
            steps = plan.steps(recipe)
        elif recipe.is_directed and not old.logits:
            # No other member could make up for it, so it comes on top.
            steps = plan.affordable_steps(recipe, plan.budget * MAX_WORK / 2)
        else:
            steps = plan.affordable_steps(recipe, self.left)
        if steps == 0:
            return
        self.left -= plan.work(recipe, steps)
        self.progress.total += plan.work(recipe, steps)
        self.progress.set_description(recipe.name)

        train = self._train_on_rows if on_rows else self._train_on_graph
        snapshots, logits = zip(*(
            train(recipe, steps, fold, f'{recipe.name} {len(old.logits)}')
            for fold in range(len(self.folds))), strict=True)
        trial = Trial(recipe, [*old.snapshots, *snapshots],
                      [*old.logits, torch.cat(logits, dim=1)])
        new = self.stacker.calibrate(torch.stack(trial.logits, dim=1))
        if recipe.is_directed and not (old.logits or self.trusts_directions):
            rivals = self._usable(recipe.reads_labels, directions=False)
            if self._lead(new, rivals) < MIN_LEAD:
                self.left_out.add(recipe.name)
        self.trials[recipe.name] = trial, new

    def _train_on_rows(self, recipe: Recipe, steps: int, fold: int,
                       key: str) -> tuple[list[State], Tensor]:
        model = ROW_MODELS[recipe.network](**recipe.options)
        train, val = self._rows(fold, recipe.reads_labels)
        with self._seeded(key, fold, torch.device('cpu')):
            states = list(model.train(
                train, self.labels.y[self.folds[fold][0]], self.task,
                self.inputs.aggregates, steps))
        self.progress.update(steps * recipe.work)
        return states, torch.stack([model.logits(one, val) for one in states])

    def _train_on_graph(self, recipe: Recipe, steps: int, fold: int,
                        key: str) -> tuple[list[State], Tensor]:
        inputs, y = self.inputs.whole, self.labels.y
        (train, val), device = self.folds[fold], inputs.x.device
        states: list[State] = []
        data = Data(x=inputs.x, edge_index=inputs.edges.index, y=y.to(device),
                    train_mask=index_to_mask(train, len(y)),
                    val_mask=index_to_mask(val, len(y)))

        def on_epoch(history: History) -> None:
            self.progress.update(recipe.work)
            if len(history.loss) in wanted:
                states.append({key: value.to('cpu', copy=True) for key, value
                               in network.state_dict().items()})

        def logits(state: State) -> Tensor:
            if not recipe.reads_labels:
                return outputs(network, state, inputs, None)[val]
            return without_own(
                lambda shown: outputs(network, state, inputs, shown)[val],
                self.task, y, val)

        # The consistency loss gains accuracy while the log loss already rises.
        wanted = ([steps] if 'consistency' in recipe.training else
                  snapshot_steps(steps)[1:])
        schedule = None if recipe.name == 'taylornet' else partial(
            one_cycle, lr=recipe.training['lr'], steps=steps)
        with self._seeded(key, fold, device):
            network = build(recipe.network, recipe.options, device)
            # The stacker chooses among the epochs, so `fit` needs no metric.
            fit(network, data, task=self.task.name, epochs=steps,
                metric=lambda *_: 0, eval_every=steps, schedule=schedule,
                inputs=inputs, on_epoch=on_epoch, **recipe.training)
        return states, torch.stack(list(map(logits, states)))

    def _rows(self, fold: int, labels: bool) -> Iterator[Rows]:
        for i, nodes in enumerate(self.folds[fold]):
            rows = self._known_rows.select(
                torch.searchsorted(self.labels.nodes, nodes))
            yield (rows.with_labels(self._label_means[fold][i]) if labels else
                   rows)

    @cached_property
    def _known_rows(self) -> Rows:
        return self.inputs.rows(self.labels.nodes)

    @cached_property
    def _label_means(self) -> list[tuple[tuple[Tensor, Tensor], ...]]:
        """Training reads no validation label. Validation reads all others, as
        a prediction will."""
        means, y = partial(self.inputs.label_means, self.task), self.labels.y
        return [(means(y.index_put((val, ), self.task.blank(y, len(val))),
                       train), means(y, val)) for train, val in self.folds]

    def _reach(self) -> int:
        """Labels from afar count if the members have learnt to use them."""
        graph, known = self.inputs.graph, self.task.is_known(self.labels.y)
        has_none = graph.neighbor_mean(known.numpy())[known.numpy()] == 0
        return self.plan.num_hops if has_none.mean() > 0.05 else 2

    def _seeded(self, key: str, fold: int,
                device: torch.device) -> AbstractContextManager:
        text = f'{self.seed} {key} {fold}'.encode()
        return draws.seeded(xxhash.xxh3_64_intdigest(text) >> 1, device)
