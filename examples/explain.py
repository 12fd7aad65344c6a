"""Finds the edges behind one prediction of a second-order layer."""
from torch_geometric.datasets import KarateClub
from torch_geometric.explain import Explainer, GNNExplainer

from torch_geometric_tgcn import FullTaylorConv, train

if __name__ == '__main__':
    data = KarateClub()[0]
    data.val_mask = ~data.train_mask
    model = FullTaylorConv(34, 4, K=2)
    train.fit(model, data, epochs=50)

    explainer = Explainer(
        model, GNNExplainer(epochs=50), 'model', edge_mask_type='object',
        model_config=dict(mode='multiclass_classification', task_level='node',
                          return_type='raw'))
    mask = explainer(data.x, data.edge_index, index=16).edge_mask
    print('the edges that matter most to node 16:',
          data.edge_index[:, mask.topk(3).indices].t().tolist())
