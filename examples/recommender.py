"""Recommends items with LightGCN (He et al. 2020), as one `TaylorProp`."""
import torch
from torch.nn import Parameter
from torch.nn.functional import logsigmoid
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn import TaylorProp

USERS, ITEMS, HOPS = 300, 200, 2


def load_likes() -> torch.Tensor:
    """Put your own rows of user and item here. These have ten tastes."""
    fits = torch.arange(USERS)[:, None] % 10 == torch.arange(ITEMS) % 10
    return (torch.rand(USERS, ITEMS) < 0.002 + 0.5 * fits).nonzero()


class Recommender(torch.nn.Module):
    def __init__(self, likes: torch.Tensor) -> None:
        super().__init__()
        # Users and items are nodes of one graph, and the users come first.
        edges = torch.stack([likes[:, 0], USERS + likes[:, 1]])
        self.register_buffer('edge_index', to_undirected(edges))
        self.embedding = Parameter(torch.randn(USERS + ITEMS, 32) / 10)
        # The mean over the hops. `train_theta=True` learns their weights.
        self.prop = TaylorProp(HOPS, theta=[1 / (HOPS + 1)] * (HOPS + 1),
                               train_theta=False, train_alpha=False,
                               add_self_loops=False, cached=True)

    def forward(self) -> tuple[torch.Tensor, ...]:
        return self.prop(self.embedding, self.edge_index).split([USERS, ITEMS])


if __name__ == '__main__':
    likes = load_likes()
    is_test = torch.rand(len(likes)) < 0.2
    train, test = likes[~is_test], likes[is_test]
    model, (user, liked) = Recommender(train), train.T
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(50):
        users, items = model()
        other = torch.randint_like(liked, ITEMS)
        margin = (users[user] * (items[liked] - items[other])).sum(dim=1)
        optimizer.zero_grad()
        (-logsigmoid(margin).mean()).backward()
        optimizer.step()

    with torch.no_grad():
        users, items = model()
        scores = users @ items.T
    scores[user, liked] = -torch.inf  # Recommend nothing that they have.
    best = scores.topk(20).indices
    is_found = (best[test[:, 0]] == test[:, 1:]).any(dim=1)
    print(f'for user 0: items {best[0, :5].tolist()}')
    print(f'test recall at 20 {is_found.float().mean():.2f}')
