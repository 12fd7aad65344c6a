"""Which members are tried, how they train, and how much work that is."""
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..train import Consistency
from .row_models import Perceptron

CALL = 50_000  # The fixed work of a layer.
MANY_LABELS = 2000


class Size(NamedTuple):
    """All that the plan knows of a graph."""
    nodes: int
    edges: int
    outputs: int
    labels: int  # In one fold's training.
    task: str
    columns: int = 0
    cells: float = 0  # A sparse matrix's cost four times as much each.
    has_features: bool = False
    has_words: bool = False
    is_directed: bool = False
    is_weighted: bool = False
    dropout: Mapping[str, Any] = {}  # The options for that of the input.

    def product(self, columns: int) -> float:
        """The work of one product with the graph."""
        return self.edges * (columns + 8) / 64


@dataclass(frozen=True)
class Recipe:
    """``work`` is that of one step, in hidden values that pass a layer."""
    name: str
    network: str
    options: dict[str, Any]
    steps: int
    work: float
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def reads_labels(self) -> bool:
        return 'label_share' in self.training or bool(
            {'labels', 'propagated'} & {*self.options.get('reads', ())})

    @property
    def is_directed(self) -> bool:
        return 'is_directed' in self.options or 'directions' in (
            self.options.get('reads', ()))


def recipes(size: Size, read_labels: bool) -> list[Recipe]:
    """Those that suit this size, in the order in which they are tried."""
    graph, labels = ['own', 'around'], ['own', 'around', 'labels']
    # A deep network pays for every node, and learns only from the labels.
    is_large = size.labels >= min(max(200, size.nodes / 10), 1000)
    found = [
        size.has_features and _perceptron('features', size, ['own']),
        Recipe('linear', 'ridge', {'reads': graph}, 1, size.labels * 2000),
        Recipe('propagation', 'propagation',
               {'reads': ['propagated'], 'task_name': size.task}, 1, CALL),
        Recipe('linear+labels', 'ridge', {'reads': labels}, 1,
               size.labels * 2000),
        _trees('trees+labels', size, labels),
        _perceptron('mlp+labels', size, labels),
        (size.has_words or size.labels < MANY_LABELS) and taylornet(size),
        size.task == 'multiclass' and size.labels < 300 * size.outputs
        and _consistent(size),
        is_large and _residual('deep+labels', size, 8, 32, 200, hops=[]),
        _trees('trees', size, graph),
        _perceptron('mlp', size, graph),
        is_large and _residual('deep', size, 12, 16, 300),
    ]
    if size.is_directed:
        more = {'is_directed': True, 'is_weighted': size.is_weighted}
        found += [
            _perceptron('mlp+directions', size, [*graph, 'directions']),
            _residual('directed', size, 6, 16, 150, **more),
            _residual('directed+labels', size, 6, 32, 200, hops=[], **more),
        ]
    return [one for one in found
            if one and (read_labels or not one.reads_labels)]


def taylornet(size: Size) -> Recipe:
    options = _options(size, 64)
    decay = 5e-4 * min(1, MANY_LABELS / size.labels)
    return Recipe('taylornet', 'filtered', options, 100,
                  _work(size, options['hidden_channels'], 1, 16),
                  {'lr': 0.02, 'weight_decay': decay})


def _perceptron(name: str, size: Size, reads: list[str]) -> Recipe:
    width = 64 if size.has_words and size.outputs <= 16 else 128
    batches = math.ceil(size.labels / Perceptron.BATCH)
    steps = max(100, min(60 * batches, 600), 20 * batches)
    return Recipe(name, 'perceptron', {'reads': reads, 'width': width},
                  steps if len(reads) > 1 else max(100, 20 * batches),
                  CALL + min(size.labels, Perceptron.BATCH) * 4 * width)


def _trees(name: str, size: Size, reads: list[str]) -> Recipe:
    num_trees = min(int(100 * max(1, size.labels / 4000)**(1 / 3)), 160)
    return Recipe(name, 'boosting', {'reads': reads}, num_trees,
                  CALL + size.labels * (100 + size.outputs))


def _consistent(size: Size) -> Recipe:
    options = _options(size, 32)
    return Recipe('consistent', 'smoothed', options, 300,
                  2 * _work(size, options['hidden_channels'], 0.25, 8),
                  {'lr': 0.05, 'consistency': Consistency(weight=2.0)})


def _residual(name: str, size: Size, num_layers: int, width: int, epochs: int,
              **more: Any) -> Recipe:
    options = _options(size, width)
    if options['hidden_channels'] > 32:  # Many outputs trade depth for width.
        num_layers, epochs = 6, min(epochs, 200)
    options |= {'num_layers': num_layers, 'dropout': 0.3, **more}
    training = {'lr': 0.02}
    if 'hops' in more:
        options['are_classes'] = size.task == 'multiclass'
        training['label_share'] = 0.7
    work = _work(size, options['hidden_channels'], num_layers + 0.5, 0)
    return Recipe(name, 'residual', options, epochs, work, training)


def _options(size: Size, width: int) -> dict[str, Any]:
    return {
        'in_channels': size.columns,
        'hidden_channels': min(max(width, 16 * -(-size.outputs // 4)), 128),
        'out_channels': size.outputs,
        **size.dropout,
    }


def _work(size: Size, width: int, layers: float, hops: float) -> float:
    """Of the first linear map, hidden layers, and products of the outputs."""
    layer = CALL + size.nodes * width * (1 + width / 256) + size.product(width)
    hop = CALL / 16 + size.nodes * size.outputs / 16 + size.product(
        size.outputs)
    return 2 * CALL + size.cells * width / 160 + layers * layer + hops * hop
