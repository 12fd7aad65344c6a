import pytest
import torch

from torch_geometric_tgcn.graph.cache import BLOCKS, SHARED_BYTES, digest


@pytest.mark.parametrize('num_threads', [1, 3])
def test_long_data_is_read_whole_and_in_order(num_threads):
    data = torch.zeros(SHARED_BYTES + 5, dtype=torch.uint8)
    size = len(data) // BLOCKS + 1
    places = [0, -1, *range(size - 1, len(data), size),
              *range(size, len(data), size)]
    seen = {digest(data)}
    torch.set_num_threads(num_threads)
    try:
        assert digest(data.clone()) in seen
        for place in places:
            data[place] = 1
            seen.add(digest(data))
            data[place] = 0
    finally:
        torch.set_num_threads(1)
    assert len(seen) == len(places) + 1


def test_values_count_and_not_their_layout():
    values = torch.randn(4, 3)
    negated = torch.complex(values, -values).conj().imag
    for same in (values.t().contiguous().t(), negated,
                 values.clone().requires_grad_()):
        assert digest(same) == digest(values)
    assert digest(values[:0]) == digest(torch.empty(0))
