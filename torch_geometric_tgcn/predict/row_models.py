"""Members that learn from the labelled nodes' rows alone, and so quickly.

Saved files hold their names, options and tensors.
"""
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.tree import ExtraTreeRegressor
from torch import Tensor
from torch.nn import functional as F
from torch.optim.lr_scheduler import OneCycleLR

from .. import draws
from ..features import drop, with_values
from ..train.tasks import MULTICLASS, REGRESSION, TASKS, Task
from .aggregates import Aggregates, Rows, as_torch
from .labels import as_answer, as_logits, label_sums

State = dict[str, Tensor]
# The shares of its training after which a member is kept, to choose from.
SNAPSHOTS = (0.05, 0.12, 0.25, 0.5, 0.75, 1.0)


def snapshot_steps(steps: int) -> list[int]:
    return sorted({math.ceil(share * steps) for share in SNAPSHOTS})


def one_cycle(optimizer: torch.optim.Optimizer, lr: float,
              steps: int) -> OneCycleLR:
    # At 0.1, the warm-up of ten steps has no length, and torch divides by it.
    return OneCycleLR(optimizer, lr, steps, pct_start=0.101)


@dataclass
class RowModel:
    """``reads`` names parts of :class:`Rows`. ``train`` yields the states that
    the validation nodes choose from."""
    reads: list[str]

    def train(self, rows: Rows, y: Tensor, task: Task, known: Aggregates,
              steps: int) -> Iterator[State]:
        raise NotImplementedError

    def logits(self, state: State, rows: Rows) -> Tensor:
        raise NotImplementedError

    def columns(self, rows: Rows) -> Tensor:
        return torch.cat([getattr(rows, name) for name in self.reads], dim=1)


@dataclass
class Propagation(RowModel):
    """Takes the far means of the labels as they are, and learns nothing."""
    task_name: str

    def train(self, rows: Rows, y: Tensor, task: Task, known: Aggregates,
              steps: int) -> Iterator[State]:
        yield {'prior': known.prior}

    def logits(self, state: State, rows: Rows) -> Tensor:
        # A little of the prior keeps every class possible.
        return as_logits(TASKS[self.task_name],
                         state['prior'] + 0.98 * self.columns(rows))


class Ridge(RowModel):
    """Least squares under several penalties, from one decomposition."""
    def train(self, rows: Rows, y: Tensor, task: Task, known: Aggregates,
              steps: int) -> Iterator[State]:
        x, prior = self.columns(rows), known.prior
        x -= (mean := x.mean(dim=0))
        # For classes, it is one step of Newton's method from the prior.
        errors, variance = _gradients(task, y, prior.expand(len(y), -1))
        errors /= variance.max(dim=0).values.mean() * (
            len(prior) if task is MULTICLASS else 1)
        values, vectors = torch.linalg.eigh((x.t() @ x).double())
        moments = vectors.t() @ (x.t() @ errors).double()
        unit = values.sum() / len(x) + 1e-6
        for penalty in (100, 30, 10, 3, 1, 0.3, 0.1, 0.01):
            weight = (vectors @ (moments / (values.clamp(min=0) + penalty *
                                            unit)[:, None])).float()
            yield {'weight': weight,
                   'bias': as_logits(task, prior) - mean @ weight}

    def logits(self, state: State, rows: Rows) -> Tensor:
        return self.columns(rows) @ state['weight'] + state['bias']


@dataclass
class Perceptron(RowModel):
    """Two hidden layers, trained on mini-batches."""
    width: int

    BATCH = 512

    def train(self, rows: Rows, y: Tensor, task: Task, known: Aggregates,
              steps: int) -> Iterator[State]:
        x, num_words = self.columns(rows), rows.words.shape[1]
        state = {
            'words': _weight(num_words, self.width),
            'first': _weight(x.size(1), self.width),
            'first_bias': torch.zeros(self.width, dtype=x.dtype),
            'second': _weight(self.width, self.width),
            'second_bias': torch.zeros(self.width, dtype=x.dtype),
            'last': _weight(self.width, len(known.prior)),
            'last_bias': as_logits(task, known.prior).clone()}
        # Words let a network learn the training nodes by heart.
        rates = (0.5, 0.3, 0.4) if num_words else (0.0, 0.05, 0.2)
        decay = (1.0 if num_words else 0.2) * min(1, 600 / steps)
        optimizer = torch.optim.AdamW([
            {'params': [value.requires_grad_() for value in state.values()
                        if value.dim() == dim], 'weight_decay': own_decay}
            for dim, own_decay in ((2, decay), (1, 0))], fused=True)
        schedule = one_cycle(optimizer, 0.01, steps)
        for step in range(1, steps + 1):
            batch = torch.randperm(len(y),
                                   generator=draws.generator())[:self.BATCH]
            optimizer.zero_grad()
            out = self._forward(state, as_torch(rows.words[batch.numpy()]),
                                x[batch], *rates)
            task.apply(task.loss, out, y[batch]).backward()
            optimizer.step()
            schedule.step()
            if step in snapshot_steps(steps):
                yield {key: value.detach().clone()
                       for key, value in state.items()}

    def logits(self, state: State, rows: Rows) -> Tensor:
        return self._forward(state, as_torch(rows.words), self.columns(rows))

    @staticmethod
    def _forward(state: State, words: Tensor, x: Tensor, word_rate: float = 0,
                 input_rate: float = 0, rate: float = 0) -> Tensor:
        def dropped(h: Tensor, p: float) -> Tensor:
            if h.is_sparse_csr:
                return with_values(h, dropped(h.values(), p))
            return drop(h, p) if p else h

        h = dropped(x, input_rate) @ state['first'] + state['first_bias']
        if words.size(1) > 0:
            h = h + dropped(words, word_rate) @ state['words']
        for name in ('second', 'last'):
            h = torch.addmm(state[f'{name}_bias'], dropped(F.gelu(h), rate),
                            state[name])
        return h


class Boosting(RowModel):
    """Gradient boosting of randomised trees, each of which has all outputs."""
    DEPTH, RATE, PENALTY = 8, 0.12, 5.0
    NUM_WORDS, TREE_ROWS = 128, 3000

    def train(self, rows: Rows, y: Tensor, task: Task, known: Aggregates,
              steps: int) -> Iterator[State]:
        bias = as_logits(task, known.prior)
        out = bias.repeat(len(y), 1)
        words = self._telling_words(
            rows, _gradients(task, y, as_answer(task, out))[0])
        x = self._table(rows, words).numpy()
        random = np.random.RandomState(int(torch.randint(
            2**31, (), generator=draws.generator())))
        count = min(math.ceil(0.7 * len(y)), max(self.TREE_ROWS, len(y) // 10))
        trees: list[State] = []
        for step in range(1, steps + 1):
            errors, variance = _gradients(task, y, as_answer(task, out))
            drawn = random.permutation(len(y))[:count]
            model = ExtraTreeRegressor(
                max_depth=self.DEPTH, min_samples_leaf=5, random_state=random,
                max_features=min(math.ceil(0.3 * x.shape[1]), 80),
            ).fit(x[drawn], errors.numpy()[drawn], check_input=False)
            leaf = torch.from_numpy(model.apply(x, check_input=False))
            tree = model.tree_
            zeros = out.new_zeros(tree.node_count, len(bias))
            value = self.RATE * zeros.index_add(0, leaf, errors) / (
                zeros.index_add(0, leaf, variance) + self.PENALTY)
            out += value[leaf]

            start = sum(len(one['value']) for one in trees)
            children = np.stack([tree.children_left, tree.children_right], 1)
            trees.append({
                'root': torch.tensor([start]), 'value': value,
                'column': torch.from_numpy(tree.feature.clip(0)).int(),
                'threshold': torch.from_numpy(tree.threshold).float(),
                # A leaf leads to itself.
                'children': start + torch.from_numpy(np.where(
                    children < 0, np.arange(len(value))[:, None],
                    children)).int()})
            if step in snapshot_steps(steps):
                yield {'bias': bias, 'words': words, **{
                    key: torch.cat([one[key] for one in trees])
                    for key in trees[0]}}

    def logits(self, state: State, rows: Rows) -> Tensor:
        x = self._table(rows, state['words'])
        column, children = state['column'].long(), state['children'].long()
        node = state['root'].expand(len(x), -1)
        for _ in range(self.DEPTH):
            is_right = x.gather(1, column.take(node)) > state[
                'threshold'].take(node)
            node = children.take(2 * node + is_right)
        return state['bias'] + F.embedding_bag(node, state['value'],
                                               mode='sum')

    def _telling_words(self, rows: Rows, errors: Tensor) -> Tensor:
        """Those that correlate most with the labels."""
        x = csr_array(rows.words, copy=True)
        x.data = _compressed(x.data)
        spread = (x * x).sum(axis=0) - x.sum(axis=0)**2 / len(errors)
        moments = x.T @ (errors - errors.mean(dim=0)).numpy()
        return torch.from_numpy(np.argsort(
            -(moments**2).sum(axis=1) / (spread.clip(0) + 1e-3),
            kind='stable')[:self.NUM_WORDS].copy())

    def _table(self, rows: Rows, words: Tensor) -> Tensor:
        cells = as_torch(rows.words[:, words.numpy()]).to_dense().numpy()
        return torch.cat([self.columns(rows),
                          torch.from_numpy(_compressed(cells))], dim=1)


def _compressed(values: np.ndarray) -> np.ndarray:
    """A random threshold then mostly asks whether a word occurs at all."""
    return np.sign(values) * np.sqrt(np.sqrt(np.abs(values)))


def _gradients(task: Task, y: Tensor, answer: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's error, and the loss's curvature there. Gaps have 0."""
    labels, known = label_sums(y, answer.size(1), math.inf).tensor_split(
        [answer.size(1)], dim=1)
    variance = 1 if task is REGRESSION else answer * (1 - answer)
    return known * (labels - answer), known * variance


def _weight(rows: int, columns: int) -> Tensor:
    bound = max(rows, 1)**-0.5
    return torch.empty(rows, columns, dtype=torch.float32).uniform_(
        -bound, bound, generator=draws.generator())


ROW_MODELS: dict[str, type[RowModel]] = {
    'propagation': Propagation, 'ridge': Ridge, 'perceptron': Perceptron,
    'boosting': Boosting}
