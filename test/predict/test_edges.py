"""Directions, weights and repeats count as they are given."""
import networkx as nx
import pytest
import torch
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce, from_networkx

from torch_geometric_tgcn.predict import budget, trainer
from towns import answers, changed, members, quick, towns


def listed_once(data):
    return data.edge_index[:, data.edge_index[0] < data.edge_index[1]]


def takes_more(data):
    """The class says whether a node receives more than it sends."""
    sent, taken = (end.bincount(data.edge_weight, data.num_nodes)
                   for end in data.edge_index)
    part = torch.arange(data.num_nodes) % 10
    return changed(data, y=(taken > sent).long(), train_mask=part < 5,
                   val_mask=(part >= 5) & (part < 7), test_mask=part >= 7)


def test_weights_tell_which_edges_matter():
    data = towns()
    noise = torch.randint(300, (2, 15_000))
    data.edge_weight = torch.cat([torch.full((data.num_edges, ), 1e9),
                                  torch.full((15_000, ), 1e6)])
    data.edge_index = torch.cat([data.edge_index, noise], dim=1)
    scores = [quick(budget=0.1, read_labels=False).fit(graph).score(graph)
              for graph in (data, changed(data, edge_weight=None))]
    assert scores[0] > 0.9 > scores[1]


def test_directions_count_where_they_tell_the_class():
    data = towns(size=600)
    givers, takers = torch.randperm(600).chunk(2)
    data.x, data.y[givers], data.y[takers] = None, 0, 1
    # Each node has as many edges, but one class only receives them.
    data.edge_index = torch.stack([givers, takers])
    model = quick(budget=0.2, read_labels=False).fit(data)
    assert 'direct' in max(model.weights_, key=model.weights_.get)
    assert model.score(data) == 1


@pytest.mark.parametrize('way', ['later rows', 'earlier rows', 'weights',
                                 'repeats'])
def test_no_way_of_listing_loses_the_directions(way):
    data = towns(size=600)
    pairs = listed_once(data)
    if way.endswith('rows'):
        data.edge_index = pairs if way == 'later rows' else pairs.flip(0)
    elif way == 'weights':
        data.edge_weight = torch.rand(data.num_edges)
    else:
        data.edge_index = data.edge_index.repeat_interleave(
            torch.randint(1, 9, (data.num_edges, )), dim=1)
    data = takes_more(data)
    scores = [quick(budget=0.3, read_labels=False, directed=directed).fit(
        data).score(data) for directed in (None, False)]
    assert scores[0] > 0.9 and scores[1] < 0.65


def test_a_graph_at_the_limit_of_the_budget_keeps_its_directions(monkeypatch):
    monkeypatch.setattr(budget, 'MAX_WORK', 1e8)
    data = towns(size=4500)
    data = takes_more(changed(data, edge_index=listed_once(data)))
    model = quick(budget=1).fit(data)
    assert 'taylornet' not in model.summary() and model.score(data) > 0.9


def test_directed_members_need_no_lead_where_the_user_says_so(monkeypatch):
    monkeypatch.setattr(trainer, 'MIN_LEAD', torch.inf)
    data = towns()
    data.edge_index = listed_once(data)
    has_weight = {}
    for directed in (None, True, False):
        model = quick(budget=0.1, directed=directed).fit(data)
        has_weight[directed] = [name in model.weights_ for name in
                                members(model) if name == 'mlp+directions']
    assert has_weight == {None: [False], True: [True], False: []}


def test_undirected_edges_may_be_listed_either_way_or_both():
    data = towns()
    pairs = listed_once(data)
    wanted = answers(quick().fit(data), data)
    for edges in (pairs, pairs.flip(0), data.edge_index):
        other = changed(data, edge_index=edges)
        assert answers(quick(directed=False).fit(other), other).equal(wanted)


def test_undirected_repeats_add_up_whichever_end_comes_first():
    data = towns()
    pairs = listed_once(data)
    first, second = (
        changed(data, edge_index=torch.cat([pairs, again], dim=1))
        for again in (pairs[:, :500], pairs[:, :500].flip(0)))
    wanted = answers(quick(directed=False).fit(first), first)
    assert answers(quick(directed=False).fit(second), second).equal(wanted)


def test_repeats_are_the_weight_of_their_count():
    data = towns()
    noise = torch.randint(300, (2, 15_000))
    data.edge_index = torch.cat([data.edge_index.repeat(1, 30), noise], dim=1)
    edges, count = coalesce(data.edge_index, torch.ones(data.num_edges))
    counted = changed(data, edge_index=edges, edge_weight=count)
    model = quick(budget=0.1, read_labels=False).fit(data)
    assert model.score(data) > 0.9
    other = quick(budget=0.1, read_labels=False).fit(counted)
    assert answers(other, counted).equal(answers(model, data))
    with pytest.raises(ValueError, match='of one weight'):
        model.predict(counted)


def test_repeats_may_come_and_go_after_the_fit():
    plain = towns()
    repeated = changed(plain, edge_index=torch.cat(
        [plain.edge_index, plain.edge_index[:, :200]], dim=1))
    for first, second in ((plain, repeated), (repeated, plain)):
        assert quick(budget=0.1).fit(first).score(second) > 0.9


def test_weights_that_differ_only_by_direction_can_be_left_unread():
    data = towns()
    data.edge_weight = 1.0 + (data.edge_index[0] < data.edge_index[1])
    assert answers(quick(directed=False).fit(data), data).equal(
        answers(quick().fit(towns()), towns()))


def test_the_attributes_from_networkx_are_named_until_they_are_placed():
    club = nx.karate_club_graph()
    for node, values in club.nodes(data=True):
        values.update(y=int(values['club'] == 'Officer'), age_index=node)
    for x in (None, torch.rand(34)):
        with pytest.raises(ValueError, match=r"\['club', 'age_index'\]"):
            quick().fit(changed(from_networkx(club), x=x))
    data = from_networkx(club, group_node_attrs=['age_index'])
    for graph, place in ((data, 'edge_weight'), (
            ToSparseTensor(layout=torch.sparse_csr)(data), 'adj_t')):
        with pytest.raises(ValueError, match=rf"{place}'.*\['weight'\]"):
            quick().fit(graph)
    data.edge_weight = data.weight
    assert quick().fit(data).predict(data).shape == (34, )


def test_a_ring_may_have_names_but_no_unread_weights():
    nodes = torch.arange(300)
    ring = changed(towns(), edge_index=torch.stack([nodes, nodes.roll(1)]),
                   name=list(map(str, range(300))))
    assert quick().fit(ring).predict(ring).shape == (300, )
    with pytest.raises(ValueError, match=r"\['weight'\]"):
        quick().fit(changed(ring, weight=torch.rand(300)))


@pytest.mark.parametrize('shape', [(), (1, )])
def test_an_edge_attr_is_never_passed_over_in_silence(shape):
    data = towns()
    wanted = answers(quick().fit(data), data)
    data.edge_attr = torch.rand(data.num_edges, *shape)
    with pytest.raises(ValueError, match=r"\['edge_attr'\]"):
        quick().fit(data)
    data.edge_attr.fill_(2)
    data.e_id = torch.arange(data.num_edges)
    assert answers(quick().fit(data), data).equal(wanted)
