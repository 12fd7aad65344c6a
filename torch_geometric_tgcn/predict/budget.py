"""Shares a budget of work among the recipes."""
import math
from typing import NamedTuple

from .labels import HIDDEN_PARTS
from .recipes import Recipe, Size, recipes, taylornet

MAX_WORK = 24e9  # At a budget of 1: some ten minutes on two cores.
EDGE_WORK = 80  # To read an edge, and to sum up the features over it.
MAX_FOLDED_LABELS = 2400  # In one fold's training.
MIN_LENGTH, MIN_STEPS, MAX_HOPS = 0.3, 5, 20


class Plan(NamedTuple):
    """``num_hops`` is how far the labels are propagated."""
    recipes: list[Recipe]
    budget: float
    allowance: float
    num_folds: int
    num_hops: int

    @staticmethod
    def of(size: Size, budget: float, read_labels: bool,
           num_folds: int) -> 'Plan':
        most = max(budget, 1) * MAX_WORK
        network = taylornet(size)
        if (size.labels > MAX_FOLDED_LABELS
                or num_folds * network.steps * network.work > most / 3):
            num_folds = 1
        # Labels are propagated once to find their columns' scale, and twice in
        # each fold. Each time, every part of them is hidden in turn.
        hop = (1 + 2 * num_folds) * HIDDEN_PARTS * size.product(size.outputs)
        num_hops = max(2, int(min(MAX_HOPS, most / 8 / (hop + 1))))
        left = budget * MAX_WORK - EDGE_WORK * size.edges - num_hops * hop
        return Plan(recipes(size, read_labels), budget, left, num_folds,
                    num_hops)

    def steps(self, recipe: Recipe) -> int:
        """A small budget first saves on copies, as short training costs more
        accuracy."""
        length = min(math.sqrt(self.budget), 2.25 * self.budget)
        return max(int(length * recipe.steps), MIN_STEPS)

    def work(self, recipe: Recipe, steps: int) -> float:
        return self.num_folds * steps * recipe.work

    def affordable_steps(self, recipe: Recipe, left: float) -> int:
        """0 if that would be too short a training."""
        wanted = self.steps(recipe)
        steps = min(wanted, int(left / self.work(recipe, 1)))
        return steps if steps >= MIN_LENGTH * wanted else 0

    def num_copies(self, weight: float) -> int:
        """For each fold, of a member that has this weight."""
        return math.ceil(2 * weight * math.sqrt(self.budget) / self.num_folds)


def refuse_too_large(num_edges: int, budget: float) -> None:
    needed = EDGE_WORK * num_edges / MAX_WORK
    if needed > max(budget, 1):
        raise ValueError(
            f"This graph of {num_edges:,} edges needs "
            f"'budget={math.ceil(needed)}', where 1 is some ten minutes on two"
            f" cores. About {1 / needed:.0%} of it would fit the default. "
            f"'TaylorGCN' trains on samples or precomputed powers of a graph "
            f"of any size")
