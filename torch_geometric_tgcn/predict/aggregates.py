"""Sums up each node's neighbourhood in one row, ahead of any training."""
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.typing import OptTensor

from ..backends.csr import csr_tensor
from ..train.tasks import Task
from .features import NUM_UNWEIGHTED, TABLE_WIDTH, Features, structure_of
from .graph import Graph
from .labels import Labels, label_sums, without_own
from .networks import Inputs, one_way_degrees

SAMPLE = 8192  # So many nodes give the components and the units.
MIN_DEVIATION = 1e-5
DAMPING = 0.9  # Of each hop, in the far means of the labels.
Matrix: TypeAlias = csr_array | np.ndarray


class Rows(NamedTuple):
    """What a model that sees no graph is told about some nodes."""
    words: Matrix  # The columns that were reduced to components, if any.
    own: Tensor  # The other columns, and those components.
    around: Tensor  # The degrees, and the aggregates of `own` and of those.
    directions: Tensor  # Degrees and means for each direction.
    labels: OptTensor = None  # Their means from afar, at two hops and at one.
    propagated: OptTensor = None  # The first of those, with all its digits.

    def select(self, index: Tensor) -> 'Rows':
        return Rows(self.words[index.numpy()], *(
            None if part is None else part[index]  # type: ignore[arg-type]
            for part in self[1:]))

    def with_labels(self, means: Sequence[Tensor]) -> 'Rows':
        return self._replace(labels=means[0], propagated=means[1])


class Aggregates(NamedTuple):
    """What was measured of the fitted graph, so that all get the same rows."""
    numbers: Tensor  # The columns that stay whole.
    words: Tensor
    components: Tensor
    structure: Tensor  # Each column's mean and deviation, as in `units`.
    units: Tensor
    prior: Tensor  # The mean label.
    label_units: Tensor
    label_step: float  # The labels' means are rounded to its multiples.
    num_hops: int

    @staticmethod
    def measure(x: Tensor, features: Features, graph: Graph, labels: Labels,
                num_hops: int) -> 'Aggregates':
        generator = torch.Generator().manual_seed(0)
        sample = torch.cat([
            nodes[torch.randperm(len(nodes), generator=generator)[:SAMPLE]]
            for nodes in (torch.arange(len(x)), labels.nodes)]).unique()
        every = torch.arange(x.size(1) - features.structure.size(1))
        numbers = torch.tensor(features.numbers(), dtype=torch.long)
        words = every[~torch.isin(every, numbers)]
        if len(words) > TABLE_WIDTH:
            cells = _as_scipy(x)[sample.numpy()][:, words.numpy()]
            components = torch.from_numpy(randomized_svd(
                cells, TABLE_WIDTH, n_iter=3, random_state=0)[2].T).float()
        else:
            words, components = words[:0], torch.zeros(0, 0)
        found = Aggregates(
            every[~torch.isin(every, words)], words, components,
            _units(structure_of(graph, NUM_UNWEIGHTED + graph.is_weighted)),
            torch.zeros(2, 0), labels.prior(), torch.arange(2).float(),
            min(16 / len(labels.nodes), 0.5), num_hops)

        inputs = GraphInputs(x, graph, x.device, found)
        units = _units(inputs.columns(sample))
        # The sample may miss a rare column altogether.
        units[1] = units[1].where(units[1] > MIN_DEVIATION, inputs.own.std(
            dim=0, correction=0).repeat(5))
        # Components keep their proportions, as the last are mostly noise.
        start = len(found.numbers)
        _share_unit(units[1].view(5, -1)[:, start:start + components.size(1)],
                    2)
        label_units = _units(inputs.label_means(labels.targets.task, labels.y,
                                                sample)[0])
        _share_unit(label_units[1, :-1].view(3, -1))
        return found._replace(units=units, label_units=label_units)


class GraphInputs:
    """One graph, in the forms that the members take. Each is made on demand.

    Files before version 3 have no ``aggregates``, and no member needs them.
    """
    def __init__(self, x: Tensor, graph: Graph, device: torch.device,
                 aggregates: Aggregates | None) -> None:
        self.x, self.graph, self.device = x, graph, device
        self._aggregates = aggregates

    @property
    def aggregates(self) -> Aggregates:
        assert self._aggregates is not None
        return self._aggregates

    @cached_property
    def whole(self) -> Inputs:
        return Inputs.of(self.x, self.graph, self.device)

    def rows(self, nodes: Tensor) -> Rows:
        known = self.aggregates
        columns = _standardized(self.columns(nodes), known.units)
        width = len(known.numbers) + known.components.size(1)
        directions = torch.zeros(len(nodes), 0)
        if self.graph.is_directed:
            degrees, *walks = self._directions
            directions = torch.cat([degrees[nodes], *(_standardized(
                _reduce(walk[nodes.numpy()], self.own),
                known.units.chunk(5, dim=1)[1]) for walk in walks)], dim=1)
        words = _as_scipy(self.x)[nodes.numpy()][:, known.words.numpy()]
        return Rows(words, columns[:, :width], columns[:, width:], directions)

    def columns(self, nodes: Tensor) -> Tensor:
        """Their own, the neighbours' mean, maximum and minimum, and the mean
        at two hops."""
        own, walk = self.own, self._walk[nodes.numpy()]
        return torch.cat([
            own[nodes], self._mean[nodes], _reduce(walk, own, 'max'),
            -_reduce(walk, self._negated, 'max'), _reduce(walk, self._mean)
        ], dim=1)

    def label_means(self, task: Task, y: Tensor,
                    nodes: Tensor) -> tuple[Tensor, Tensor]:
        """How the labels around these nodes differ from the mean label, and
        the share of the neighbours that have one. No row reads its own.

        Returns ``labels`` and ``propagated`` of :class:`Rows`.
        """
        prior, units = self.aggregates.prior, self.aggregates.label_units
        step = self.aggregates.label_step
        share = max(int(task.is_known(y).sum()), 1) / len(y)

        def mean(sums: Tensor) -> Tensor:
            total, mass = sums.float().tensor_split([len(prior)], dim=1)
            # A mean over a small share of the usual labels counts for less.
            return (total - mass * prior) / (mass + 0.1 * share)

        first, second = self._two_hops(label_sums(y, len(prior)), nodes)
        far = without_own(
            lambda shown: self._far(label_sums(shown, len(prior)))[nodes],
            task, y, nodes)
        known = first[:, len(prior):].mean(dim=1, keepdim=True).float()
        means = torch.cat([far := mean(far), mean(second), mean(first)], dim=1)
        # Where nodes share all their neighbours, these means differ only by
        # the label that each leaves out. Rounding hides that from a model.
        means.div_(step).round_().mul_(step)
        return _standardized(torch.cat([means, known], dim=1), units, 100), far

    def _two_hops(self, h: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Walks that return are subtracted. In float32, their rounding errors
        would tell a node its own label."""
        links, h = self.graph.both_ways, h.double()
        total = links.sum(axis=1)
        inverse = torch.from_numpy(1 / np.where(total > 0, total, 1))[:, None]
        first, links = inverse * _reduce(links, h), links[nodes.numpy()]
        returning = _reduce(links.power(2), inverse) * h[nodes]
        second = inverse[nodes] * (_reduce(links, first) - returning)
        return first[nodes], second

    def _far(self, h: Tensor) -> Tensor:
        # A hub's label tells less about each of its many neighbours.
        weight = torch.from_numpy(self.graph.degrees()).float().clamp(
            min=1).rsqrt()[:, None]
        total = h = _reduce(self._walk, weight / weight.mean() * h)
        for hop in range(1, self.aggregates.num_hops):
            h = _reduce(self._walk, h)
            total = total.add(h, alpha=DAMPING**hop)
        return total

    @cached_property
    def _walk(self) -> csr_array:
        return _random_walk(self.graph.both_ways)

    @cached_property
    def _directions(self) -> tuple[Tensor, csr_array, csr_array]:
        given = self.graph.given
        return (one_way_degrees(given), _random_walk(given),
                _random_walk(given.T.tocsr()))

    @cached_property
    def own(self) -> Tensor:
        known = self.aggregates
        # One product picks the numbers, and projects the words.
        picked = torch.block_diag(torch.eye(len(known.numbers)),
                                  known.components).float()
        matrix = picked.new_zeros(self.x.size(1), picked.size(1)).index_copy_(
            0, torch.cat([known.numbers, known.words]), picked)
        structure = structure_of(self.graph, known.structure.size(1))
        return torch.cat([self.x @ matrix,
                          _standardized(structure, known.structure)], dim=1)

    @cached_property
    def _negated(self) -> Tensor:
        return -self.own

    @cached_property
    def _mean(self) -> Tensor:
        return _reduce(self._walk, self.own)


def as_torch(matrix: Matrix) -> Tensor:
    if isinstance(matrix, np.ndarray):
        return torch.from_numpy(matrix)
    rowptr, col, value = map(torch.from_numpy,
                             (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(rowptr, col, value, matrix.shape)


def _as_scipy(x: Tensor) -> Matrix:
    """torch cannot pick rows of a CSR matrix."""
    if not x.is_sparse_csr:
        return x.numpy()
    return csr_array((x.values().numpy(), x.col_indices().numpy(),
                      x.crow_indices().numpy()), shape=tuple(x.shape))


def _random_walk(matrix: csr_array) -> csr_array:
    shares = matrix.data / matrix.sum(axis=1).repeat(np.diff(matrix.indptr))
    return csr_array((shares.astype(np.float32), matrix.indices,
                      matrix.indptr), shape=matrix.shape)


def _reduce(matrix: csr_array, x: Tensor, how: str = 'sum') -> Tensor:
    """Over each row's entries. It is several times as fast as ``sparse.mm``.
    """
    return embedding_bag(
        torch.from_numpy(matrix.indices), x, torch.from_numpy(matrix.indptr),
        mode=how, include_last_offset=True, per_sample_weights=(
            torch.from_numpy(matrix.data) if how == 'sum' else None))


def _units(columns: Tensor) -> Tensor:
    return torch.stack(torch.std_mean(columns, dim=0, correction=0)[::-1])


def _share_unit(deviations: Tensor, factor: float = 1) -> None:
    """Gives each row its root mean square, in place."""
    deviations[:] = factor * deviations.square().mean(1, keepdim=True).sqrt()


def _standardized(columns: Tensor, units: Tensor, limit: float = 6) -> Tensor:
    """A column that was constant in the fit stays 0."""
    factor = units[1].reciprocal().masked_fill(units[1] < MIN_DEVIATION, 0)
    return (columns - units[0]).mul_(factor).clamp_(-limit, limit).float()
