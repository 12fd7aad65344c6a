"""Which networks are tried, how they train, and how much work that is."""
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..train import Consistency

CALL = 50_000  # The fixed work of a layer.
MANY_LABELS = 2000


class Size(NamedTuple):
    """All that the plan knows of a graph."""
    nodes: int
    edges: int
    columns: int
    cells: float  # A sparse matrix's cost four times as much each.
    outputs: int
    labels: int
    are_classes: bool
    is_directed: bool = False
    is_weighted: bool = False
    dropout: Mapping[str, Any] = {}  # The options for that of the input.
    max_width: int = 128


@dataclass(frozen=True)
class Recipe:
    """``work`` is that of one epoch, in hidden values that pass a layer."""
    name: str
    network: str
    options: dict[str, Any]
    epochs: int
    work: float
    training: dict[str, Any] = field(default_factory=dict)
    # It is tried only if one of these members is near the best.
    follows: tuple[str, ...] = ()

    @property
    def reads_labels(self) -> bool:
        return 'hops' in self.options

    @property
    def is_directed(self) -> bool:
        return self.options.get('is_directed', False)


def recipes(size: Size, read_labels: bool) -> list[Recipe]:
    """Those that suit this size, the most useful first."""
    shallow = ('shallow', 'shallow+labels')
    found = [_taylornet(size)]
    if size.are_classes and size.labels < 300 * size.outputs:
        found.append(_consistent(size))
    decay = _decay(2e-3, size)
    found.append(
        _residual('shallow+labels', size, 2, 32, 0.5, decay, hops=[1, 1, 6]))
    if size.labels >= 200 or not read_labels:
        found.append(_residual('shallow', size, 3, 32, 0.5, decay))
    if size.labels >= 200:
        found += [
            _residual('deep+labels', size, 8, 32, 0.3, 5e-4, shallow, hops=[]),
            _residual('deep', size, 12, 16, 0.3, 5e-4, shallow, epochs=300),
        ]
    if size.is_directed:
        more: dict[str, Any] = {'is_directed': True,
                                'is_weighted': size.is_weighted}
        found += [
            _residual('directed', size, 6, 16, 0.3, 5e-4, **more),
            _residual('directed+labels', size, 6, 32, 0.3, 5e-4,
                      ('directed', ), hops=[], **more),
        ]
    return [one for one in found if read_labels or not one.reads_labels]


def fewer_recipes(size: Size, read_labels: bool) -> list[Recipe]:
    """For a budget that cannot give each member even a short training."""
    found = {one.name: one
             for one in recipes(size._replace(max_width=64), read_labels)}
    if size.labels < MANY_LABELS:
        return list(found.values())
    # `TaylorNet` needs many epochs before it makes use of the graph.
    return [found[name] for name in ('shallow', 'shallow+labels', 'directed')
            if name in found]


def _taylornet(size: Size) -> Recipe:
    options = _options(size, 64)
    return Recipe('taylornet', 'filtered', options, 200,
                  _work(size, options['hidden_channels'], 1, 16),
                  {'weight_decay': _decay(5e-4, size)})


def _consistent(size: Size) -> Recipe:
    options = _options(size, 32)
    return Recipe('consistent', 'smoothed', options,
                  1000 if size.labels < 50 * size.outputs else 600,
                  2 * _work(size, options['hidden_channels'], 0.25, 8),
                  {'consistency': Consistency(weight=2.0)})


def _residual(name: str, size: Size, num_layers: int, width: int,
              dropout: float, weight_decay: float,
              follows: tuple[str, ...] = (), epochs: int = 200,
              **more: Any) -> Recipe:
    options = {**_options(size, width), 'num_layers': num_layers,
               'dropout': dropout, **more}
    training = {'lr': 0.02, 'weight_decay': weight_decay}
    if 'hops' in more:
        options['are_classes'] = size.are_classes
        training['label_share'] = 0.7
    work = _work(size, options['hidden_channels'], num_layers + 0.5,
                 sum(more.get('hops', ())) / 2)
    return Recipe(name, 'residual', options, epochs, work, training, follows)


def _decay(usual: float, size: Size) -> float:
    """Many labels need less weight decay."""
    return usual * min(1, MANY_LABELS / size.labels)


def _options(size: Size, width: int) -> dict[str, Any]:
    return {
        'in_channels': size.columns,
        'hidden_channels': min(max(width, 16 * -(-size.outputs // 4)),
                               size.max_width),
        'out_channels': size.outputs,
        **size.dropout,
    }


def _work(size: Size, width: int, layers: float, hops: float) -> float:
    """Of the first linear map, hidden layers, and products of the outputs."""
    def product(columns: int) -> float:
        return size.edges * (columns + 8) / 64

    layer = CALL + size.nodes * width * (1 + width / 256) + product(width)
    hop = CALL / 16 + size.nodes * size.outputs / 16 + product(size.outputs)
    return 2 * CALL + size.cells * width / 160 + layers * layer + hops * hop
