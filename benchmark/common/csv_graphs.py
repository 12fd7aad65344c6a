"""Graphs that come as two tables, with their columns encoded one by one."""
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from torch_geometric.data import Data

NUM_WORDS = 2000


class Columns(NamedTuple):
    """Those that are not named hold numbers."""
    label: str
    metric: str
    categories: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()


COLUMNS = {
    'houses': Columns('median_house_value', 'r2', ('ocean_proximity', )),
    # The edges were made from a road's two ends.
    'chicago_roads': Columns('volume', 'r2', dropped=('tail', 'head')),
    'london_income': Columns('income', 'r2'),
    'german_credit': Columns('GoodCustomer', 'roc_auc',
                             ('Gender', 'PurposeOfLoan')),
    'johns_hopkins': Columns('gender', 'accuracy', (
        'status', 'major', 'minor', 'dorm', 'year', 'high_school')),
    'facebook_pages': Columns('page_type', 'accuracy', texts=('page_name', )),
}


def tables(name: str, root: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The nodes, with each column in its dtype, and the edges."""
    columns, start = COLUMNS[name], root / 'Tables' / name
    nodes = pd.read_csv(f'{start}_nodes.csv', index_col=0, dtype=dict.fromkeys(
        columns.categories, 'category')).drop(columns=list(columns.dropped))
    return nodes, pd.read_csv(f'{start}_edges.csv')


def read(name: str, root: Path) -> Data:
    """Categories become one-hot columns, and texts bags of words."""
    columns, (nodes, edges) = COLUMNS[name], tables(name, root)
    y = nodes.pop(columns.label)
    words = [CountVectorizer(binary=True, max_features=NUM_WORDS,
                             dtype=np.float32).fit_transform(
                                 nodes.pop(text).fillna('')).toarray()
             for text in columns.texts]
    others = [pd.get_dummies(nodes).to_numpy(np.float32)] if nodes.size else []
    return Data(
        x=torch.from_numpy(np.hstack(words + others)), num_nodes=len(y),
        y=torch.tensor(y.to_numpy() if columns.metric == 'r2' else
                       pd.factorize(y, sort=True)[0]),
        edge_index=torch.from_numpy(np.stack(
            [y.index.get_indexer(edges[end]) for end in edges])))
