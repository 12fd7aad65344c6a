"""A user's graph as one ``Data``, and the way back to the user's names."""
import copy
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from torch_geometric.data import Data
from torch_geometric.typing import OptTensor

from ..matrices.checks import check_count

Layout: TypeAlias = dict[str, Any]
MAX_LISTED = 128  # More columns without names count as one.


class Group(NamedTuple):
    """The cells that hold one of the user's columns."""
    key: str  # 'x' or 'edge_attr'.
    rows: slice
    columns: slice
    are_numbers: bool = True


class Source:
    """A ``Data`` is taken as it is, and its results stay tensors."""
    ids: OptTensor = None  # A hash of each node's id, if it has one.
    names: tuple[str, ...] = ()  # Of the columns that hold labels.
    warnings: tuple[str, ...] = ()  # Of what differs from the fit.

    def __init__(self, data: Data) -> None:
        # Reading takes float64, which some devices lack.
        self.data = copy.copy(data).cpu()

    def groups(self) -> dict[str, Group]:
        found: dict[str, Group] = {}
        for key in ('x', 'edge_attr'):
            if (values := self.data.get(key)) is None:
                continue
            rows, width = slice(0, len(values)), values.shape[1:].numel()
            if width > MAX_LISTED:
                found[key] = Group(key, rows, slice(0, width), False)
            else:
                found |= {f'{key}[{i}]': Group(key, rows, slice(i, i + 1))
                          for i in range(width)}
        return found

    def predictions(self, values: Any) -> Any:
        """Takes a label or a row of labels for each node of ``data``."""
        return values

    def probabilities(self, values: Any) -> Any:
        return self.predictions(values)

    def ranking(self, values: dict[Any, float]) -> Any:
        return values

    def position(self, node: Any, count: int) -> int:
        """The row of ``data`` that the user means, of ``count`` rows."""
        if check_count('node', node) >= count:
            raise ValueError(f"'node' must be below {count} (got {node})")
        return int(node)

    def name(self, position: int) -> Hashable:
        return position
