from itertools import permutations

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torch_geometric_tgcn.backends import backend_for
from torch_geometric_tgcn.graph.prepared import PreparedGraph

pytestmark = pytest.mark.usefixtures('both_kernels')
ENTRY = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 2))


def dense(graph):
    eye = torch.eye(graph.shape[1])
    return backend_for(eye).spmm(graph, eye)


@settings(max_examples=300)
@given(st.lists(ENTRY, min_size=1, max_size=6), st.booleans(), st.booleans())
@example([(1, 0, 1), (2, 1, 1), (0, 2, 1)], False, True)
def test_both_sides_equal_the_dense_matrix(entries, mirrored, by_column):
    if mirrored:
        entries = entries + [(col, row, value) for row, col, value in entries]
    if by_column:
        entries = sorted(entries, key=lambda entry: (entry[1], entry[0]))
    row, col, value = torch.tensor(entries).t()
    wanted = torch.zeros(3, 3).index_put((row, col), value.float(), True)
    matrix = PreparedGraph.sort(row, col, value.float(), (3, 3))
    assert torch.equal(dense(matrix), wanted)
    assert torch.equal(dense(matrix.t()), wanted.T)
    is_distinct = len({entry[:2] for entry in entries}) == len(entries)
    if mirrored and by_column and is_distinct:
        assert matrix.is_symmetric()


def test_many_values_fill_a_pattern_on_several_threads():
    row, col = torch.randint(50, (2, 2**17 + 2))
    value = torch.randint(9, row.shape).float()
    torch.set_num_threads(3)
    try:
        matrix = PreparedGraph.pattern_of(row, col,
                                          (50, 50)).with_values(value)
    finally:
        torch.set_num_threads(1)
    assert torch.equal(matrix.csr.value, value[row.argsort(stable=True)])


@pytest.mark.parametrize('order', list(permutations(range(3))))
def test_a_pattern_is_filled_in_the_given_order(order):
    row, col = torch.tensor([[1, 2, 3], [0, 1, 2]])[:, order]  # A path.
    value = torch.tensor([1.0, 2.0, 3.0])
    wanted = torch.zeros(4, 4).index_put((row, col), value)
    matrix = PreparedGraph.pattern_of(row, col, (4, 4)).with_values(value)
    assert torch.equal(dense(matrix), wanted)
    assert torch.equal(dense(matrix.t()), wanted.T)


def test_indices_of_16_bits():
    row, col = torch.tensor([[2, 0], [1, 2]], dtype=torch.int16)
    matrix = PreparedGraph.sort(row, col, torch.ones(2), (3, 3))
    assert matrix.csr.rowptr.tolist() == [0, 1, 1, 2]
    assert matrix.csr.col.tolist() == [2, 1]
