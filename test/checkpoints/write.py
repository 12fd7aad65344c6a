"""Writes a reference file for each layer, model and format that has none.

Existing files stand for what users have stored. Never rewrite them.
"""
import sys
from pathlib import Path
from unittest import mock

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

sys.path.insert(0, str(Path(__file__).parents[1]))

from reference import (
    LAYERS,
    awkward_graph,
    expected,
    expected_of_deep_net,
    expected_of_net,
    make_deep_net,
    make_layer,
    make_net,
)
from torch_geometric_tgcn import TaylorConv
from torch_geometric_tgcn.predict import stacking
from torch_geometric_tgcn.predict.trainer import Trainer
from torch_geometric_tgcn.transforms import Powers, SparseFeatures
from towns import answers, quick, shop, towns


def write_predictor(file, task):
    """It has numbers with gaps among words, and repeated, directed edges."""
    torch.manual_seed(0)
    data = towns(task, size=420, width=140)
    data.x[:, 3:] = data.x[:, 3:] * (data.x[:, 3:] > 2)
    data.x[::7, 1] = torch.nan
    data.x = data.x.to_sparse()
    data.edge_index = data.edge_index[:, torch.randint(data.num_edges, [999])]
    model = quick(task, directed=True)
    # Each kind of model is to count, and the file is to stay small.
    names = ('features', 'linear', 'propagation', 'trees+labels', 'taylornet',
             'consistent', 'mlp+directions', 'directed', 'directed+labels')
    with (mock.patch.object(Trainer, '_is_worth_a_try',
                            lambda _, recipe: recipe.name in names),
          mock.patch.object(stacking, 'WEIGHT_PENALTY', 1e3)):
        model.fit(data)
    print(model.summary())
    model.save(file)
    torch.save({'graph': data.to_dict(), 'answers': {
        flag: answers(model, data, read_labels=flag) for flag in (True, False)
    }}, file.with_name(f'{file.stem}_graph.pt'))


def write_table_predictor(file):
    nodes, edges = shop()
    model = quick().fit(nodes, label='plan', edges=edges)
    model.save(file)
    shares = model.predict_proba(nodes, edges=edges)
    torch.save(torch.tensor(shares.to_numpy()),
               file.with_name(f'{file.stem}_answers.pt'))


if __name__ == '__main__':
    for kind in LAYERS:
        file = Path(__file__).with_name(f'{kind}.pt')
        if not file.exists():
            torch.manual_seed(0)
            layer, inputs = make_layer(kind, shift_scale=0.25), awkward_graph()
            torch.save({'state_dict': layer.state_dict(), 'inputs': inputs,
                        'output': expected(layer, *inputs).detach()}, file)

    # `net.pt` and `net_unmeasured.pt` have format 1.
    file = Path(__file__).with_name('net_format2.pt')
    if not file.exists():
        torch.manual_seed(0)
        inputs = awkward_graph()
        model = make_net(inputs[0])
        torch.save({'state_dict': model.state_dict(), 'inputs': inputs,
                    'output': expected_of_net(model, *inputs).detach()}, file)

    file = Path(__file__).with_name('deep_net.pt')
    if not file.exists():
        torch.manual_seed(0)
        inputs = awkward_graph()
        model = make_deep_net(inputs[0])
        output = expected_of_deep_net(model, *inputs).detach()
        torch.save({'state_dict': model.state_dict(), 'inputs': inputs,
                    'output': output}, file)

    # `converted_v1.pt` is the same in format 1.
    file = Path(__file__).with_name('converted.pt')
    if not file.exists():
        torch.manual_seed(0)
        conv, inputs = GCNConv(3, 4, improved=True), awkward_graph()[:2]
        torch.save({'state_dict': TaylorConv.from_gcn(conv).state_dict(),
                    'inputs': inputs, 'output': conv(*inputs).detach()}, file)

    file = Path(__file__).with_name('powers.safetensors')
    if not file.exists():
        x, edge_index, edge_weight = awkward_graph()
        data = Data(x=x, edge_index=edge_index, edge_weight=edge_weight)
        data.powers = Powers.compute(data, 2)
        data.powers.save(file)
        # As an `InMemoryDataset` stores it.
        torch.save(data.to_dict(), file.with_name('powers_in_data.pt'))

    file = Path(__file__).with_name('sparse_features.pt')
    if not file.exists():
        places = torch.tensor([[0, 0, 2, 199], [1, 170, 0, 179]])
        x, values = torch.zeros(200, 180), torch.tensor([1, -2, 0.5, 4])
        x[tuple(places)] = values
        torch.save({'x': SparseFeatures()(Data(x=x)).x, 'places': places,
                    'values': values}, file)

    # The predictors with no version in their names have version 1.
    for name, task in (('classifier', 'classes'), ('regressor', 'numbers')):
        file = Path(__file__).with_name(f'{name}_v3.safetensors')
        if not file.exists():
            write_predictor(file, task)

    file = Path(__file__).with_name('tables_v3.safetensors')
    if not file.exists():
        write_table_predictor(file)
