"""Predicts one column of a table of nodes, given a table of edges.

    python examples/from_tables.py nodes.csv edges.csv plan --text region

Both are CSV files with a header, and need pandas. The nodes' other columns
are the features. A blank cell is a missing value, or a label to predict.
"""
import argparse
import csv
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

MAY_MEAN_MISSING = ['na', 'n/a', '#n/a', 'nan', 'null', 'none', '-', '?']


def refuse(cells: pd.Series, is_bad: pd.Series, fault: str) -> None:
    if is_bad.any():
        file, row = cells.index[is_bad][0]
        raise SystemExit(f'{file}, row {row}, column {cells.name!r}: '
                         f'{cells[file, row]!r} {fault}')


def read_table(file: Path, columns: list[str],
               args: argparse.Namespace) -> pd.DataFrame:
    """Every cell is text, so that the id 007 does not become 7."""
    try:
        table = pd.read_csv(
            file, sep=args.sep, encoding=args.encoding, engine='python',
            header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    except UnicodeError as error:
        raise SystemExit(f'{file} is not in {args.encoding}. Set --encoding, '
                         f'as to cp1252 or utf-16') from error
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f'Cannot read {file} as a table with its header in '
                         f'row 1: {error}') from error
    table = table.fillna('').apply(lambda cells: cells.str.strip())
    table.index = pd.MultiIndex.from_product([[str(file)], table.index + 1])
    table.columns = header = table.iloc[0].tolist()
    for name in [*columns, *filter(None, header)]:
        if header.count(name) != 1:
            raise SystemExit(f'{file} needs one column {name!r}, and row 1 '
                             f'has {header}. See --help for other names')
    # Spreadsheets add empty rows and columns, and pandas an unnamed index.
    table = table.iloc[1:].drop(columns='', errors='ignore')
    return table[(table != '').any(axis=1)]


def blank_missing(cells: pd.Series, args: argparse.Namespace) -> pd.Series:
    return cells.mask(cells.isin(['', *(args.missing or [])]))


def numbers(cells: pd.Series, args: argparse.Namespace) -> np.ndarray:
    text = blank_missing(cells, args)
    if args.decimal == ',':  # A point then fails, as it may mark thousands.
        text = text.str.translate(str.maketrans(',.', '.,'))
    values = pd.to_numeric(text, errors='coerce').astype(float)
    refuse(cells, text.notna() & ~np.isfinite(values),
           'is not a plain number. See --decimal, --missing, --text or --drop')
    return values.to_numpy()


def categories(cells: pd.Series, args: argparse.Namespace) -> pd.Categorical:
    if args.missing is None:
        refuse(cells, cells.str.lower().isin(MAY_MEAN_MISSING),
               'may be a missing value. If so, list it after --missing; if '
               'not, pass --missing alone')
    plain = cells.str.normalize('NFKC').str.casefold().str.rstrip('.')
    refuse(cells, plain.duplicated() & ~cells.duplicated(),
           'is spelled otherwise in an earlier row. Choose one spelling')
    return pd.Categorical(blank_missing(cells, args))


def read_features(table: pd.DataFrame,
                  args: argparse.Namespace) -> torch.Tensor | None:
    columns = [pd.get_dummies(categories(cells, args)) if name in args.text
               else numbers(cells, args) for name, cells in table.items()]
    return torch.tensor(np.column_stack(columns) * 1.0) if columns else None


def read_graph(nodes: pd.DataFrame, args: argparse.Namespace) -> Data:
    ids = nodes[args.id]
    refuse(ids, ids == '', 'is no id')
    refuse(ids, ids.duplicated(), 'is the id of an earlier row too')
    edges = read_table(args.edges, [*args.ends, *filter(None, [args.weight])],
                       args)
    ends = np.stack([pd.Index(ids).get_indexer(edges[end])
                     for end in args.ends])
    for name, rows in zip(args.ends, ends, strict=True):
        refuse(edges[name], rows < 0, f'is not an id in {args.nodes}')
    print(f'{len(nodes)} nodes and {len(edges)} edges')
    if len(lone := ids[~np.isin(np.arange(len(ids)), ends)]):
        print(f'Nodes with no edge: {len(lone)}, the last {lone.iloc[-1]!r}')
    features = nodes.drop(columns=[args.id, args.column, *args.drop])
    data = Data(read_features(features, args), torch.tensor(ends),
                num_nodes=len(nodes))
    if args.weight:
        weights = numbers(edges[args.weight], args)
        refuse(edges[args.weight], np.isnan(weights), 'is no weight')
        data.edge_weight = torch.tensor(weights)
    return data


def as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.str.replace(r'^(?!-[\d.]+$)(?=[=+\-@])', "'", regex=True)


def predict(args: argparse.Namespace) -> pd.DataFrame:
    nodes = read_table(args.nodes,
                       [args.id, args.column, *args.text, *args.drop], args)
    data, labels = read_graph(nodes, args), nodes[args.column]
    result = pd.DataFrame({'id': as_text(nodes[args.id]).to_numpy()})
    options = {'budget': args.budget, 'directed': args.directed}
    if args.regression:
        data.y = torch.tensor(numbers(labels, args))
        model = NodeRegressor(**options, keep_outliers=args.keep_outliers)
        model.fit(data)
        result['known'] = data.y.numpy()
        result['prediction'] = model.predict(data).numpy()
    else:
        classes = categories(labels, args)
        print('Classes:', classes.value_counts().to_dict())
        data.y = torch.tensor(classes.codes).long()  # A blank is -1.
        model = NodeClassifier(**options).fit(data)
        result['known'] = as_text(labels).where(classes.codes >= 0).to_numpy()
        result['prediction'] = as_text(
            pd.Series(classes.categories[model.predict(data).numpy()]))
        result['probability'] = model.predict_proba(data).amax(dim=1).numpy()
    print(model.summary())
    return result


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add('nodes', type=Path)
    add('edges', type=Path)
    add('column', help="the nodes' column to predict")
    add('--regression', action='store_true', help='it has numbers, no classes')
    add('--keep_outliers', action='store_true',
        help='numbers far beyond all others are real, and no placeholders')
    add('--id', default='id', help="the nodes' column of ids (default: id)")
    add('--ends', nargs=2, default=['source', 'target'], metavar='COLUMN',
        help="the edges' columns of ids (default: source target)")
    add('--weight', metavar='COLUMN', help="the edges' column of weights")
    add('--undirected', dest='directed', action='store_false', default=None,
        help="an edge's direction means nothing (default: validation decides)")
    add('--text', nargs='+', default=[], metavar='COLUMN',
        help='features that are categories, not numbers')
    add('--drop', nargs='+', default=[], metavar='COLUMN',
        help='columns to leave out, such as names')
    add('--missing', nargs='*', metavar='CELL',
        help='what else marks a missing value in every column, such as NA')
    add('--decimal', choices=['.', ','], default='.', metavar='MARK',
        help='a point (the default) or a comma')
    add('--sep', help='the separator (default: that of the header)')
    add('--encoding', default='utf-8-sig', help='default: UTF-8')
    add('--budget', type=float, default=1.0, help='scales the training time')
    add('--out', type=Path, default='predictions.csv',
        help='default: predictions.csv')
    args = parser.parse_args()
    if args.out.resolve() in (args.nodes.resolve(), args.edges.resolve()):
        parser.error('--out would replace an input')
    if args.out.is_dir() or not args.out.parent.is_dir():
        parser.error('--out must name a file in a folder that exists')
    return args


if __name__ == '__main__':
    args = parse()
    try:
        result = predict(args)
    except ValueError as error:  # The predictor names what it cannot use.
        raise SystemExit(str(error)) from error
    result.to_csv(args.out, index=False, encoding='utf-8-sig',
                  sep=';' if args.decimal == ',' else ',',
                  decimal=args.decimal)
    print(f'Wrote {args.out}')
