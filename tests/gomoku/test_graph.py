"""The graph that the search against the clock builds and keeps."""

import time

import numpy as np
import pytest

from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import RENJU, Rules
from hpcrl.gomoku.engine import remote_inference
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.search.graph import nodes, values
from hpcrl.gomoku.search.graph.kept import BYTES_PER_NODE
from hpcrl.gomoku.search.timed_search import TimedSearch
from hpcrl.runtime.errors import Fault
from tests.gomoku import brute_force
from tests.gomoku.networks import TRAINED, snapshot_in

ELEVEN, SEARCH = Rules(11, 11), config.Search()
UNTRAINED = untrained(config.Network(blocks=1, channels=8), seed=0)
STRONG = inference_for(snapshot_in(TRAINED))
RESULTS = {nodes.WON: 1, nodes.DRAWN: 0, nodes.LOST: -1}


class Batched:
    """A network that the kernels cannot call. It remembers what it is shown, and may sharpen its policy."""

    def __init__(self, network, sharpness=1):
        self.network, self.planes, self.sharpness = network, network.planes, sharpness
        self.batches, self.seen = [], []

    def submit(self, planes):
        self.batches.append(len(planes))
        self.seen += [image[:2].tobytes() for image in planes]
        future = self.network.submit(planes)
        future.outputs[0][:] *= self.sharpness
        return future


def edges_of(graph, node, count="tried"):
    return graph.edges[node["first_edge"] :][: node[count]]


def boards(search, game):
    """Return the stones and the mover of each node that the root leads to, by replaying its edges."""
    graph = search.graph
    root = int(graph.states["root"][0])
    found, waiting = {root: (np.sign(game.stones) * (2 - game.stones % 2), game.colour)}, [root]
    while waiting:
        stones, colour = found[index := waiting.pop()]
        for edge in edges_of(graph, graph.nodes[index]):
            assert not stones[edge["point"]]
            after = stones.copy()
            after[edge["point"]] = 2 - colour
            if edge["child"] not in found:
                found[int(edge["child"])] = after, 1 - colour
                waiting.append(int(edge["child"]))
            assert (found[edge["child"]][0] == after).all()
    assert len({stones.tobytes() for stones, _ in found.values()}) == len(found)
    return found


def assert_sound(search, game):
    """No walk is left in flight, and an open node's visits are its own evaluation and its edges'."""
    graph = search.graph
    for node in graph.nodes[list(boards(search, game))]:
        assert node["status"] != nodes.WAITING and not node["in_flight"] and abs(node["mean"]) <= 1 + 1e-5
        points = edges_of(graph, node, "edges")["point"]
        assert len(set(points)) == len(points)
        if node["status"] == nodes.OPEN:
            assert node["visits"] == node["has_value"] + edges_of(graph, node)["visits"].sum()
    return int(graph.nodes[graph.states["root"][0]]["visits"])


@pytest.mark.parametrize("network", [STRONG, Batched(STRONG)], ids=["in the kernel", "in batches"])
def test_the_graph_is_kept_for_the_next_move_of_the_same_game_only(network):
    search, game, rng = TimedSearch(network, SEARCH), Game(ELEVEN, [60, 49]), np.random.default_rng(0)
    found = search.search(game, rng, simulations=2000)
    assert assert_sound(search, game) == 2001 and found.move == found.policy.argmax()
    game.play(found.move)
    search.search(game, rng, simulations=100)
    assert assert_sound(search, game) > 200
    for other in Game(ELEVEN, [60, 49]), Game(ELEVEN, [0, 1, 2, 3, 60]):
        search.search(other, rng, simulations=100)
        assert assert_sound(search, other) == 101
    assert network is STRONG or np.mean(network.batches) > 10


def test_a_position_is_evaluated_once_however_many_orders_of_moves_reach_it():
    network, game = Batched(inference_for(UNTRAINED)), Game(Rules(5, 5), range(16))
    search = TimedSearch(network, config.Search(random_symmetry=False, solver=False))
    search.search(game, np.random.default_rng(0), simulations=3000)
    reached = search.graph.nodes[list(boards(search, game))]
    assert reached["tried"].sum() > len(reached) + 300  # A tree would have one edge fewer than nodes.
    assert len(set(network.seen)) == len(network.seen) == reached["has_value"].sum()
    assert_sound(search, game)


def test_the_roots_mean_weighs_its_children_by_its_own_visits_to_them():
    search, game = TimedSearch(STRONG, SEARCH), Game(ELEVEN, [60, 49, 0])
    found = search.search(game, np.random.default_rng(0), simulations=500)
    root = search.graph.nodes[search.graph.states["root"][0]]
    edges = edges_of(search.graph, root)
    children = search.graph.nodes[edges["child"]]
    weights = np.where(
        children["status"] == nodes.WON, edges["visits"].clip(0, values.REFUTED_VISITS), edges["visits"]
    )
    expected = np.average([root["value"], *-children["mean"]], weights=[1, *weights])
    assert root["mean"] == pytest.approx(expected, abs=1e-5) and -1 < found.value < 1


def test_a_search_that_has_only_looked_reports_the_networks_value():
    network, game = Batched(STRONG), Game(ELEVEN, [60, 0, 61])
    shown, submit = [], network.submit
    network.submit = lambda planes: shown.append(submit(planes)) or shown[-1]
    found = TimedSearch(network, SEARCH).search(game, np.random.default_rng(0), deadline=0.0)
    assert 0.1 < abs(found.value) < 1 and found.value == pytest.approx(shown[0].outputs[1][0], abs=1e-6)


@pytest.mark.parametrize(
    ("rules", "stones", "common"),
    [(Rules(5, 5, 4), 17, nodes.DRAWN), (Rules(4, 4, 3), 3, nodes.WON), (Rules(4, 4, 3, 1), 4, nodes.LOST)],
)
def test_every_proof_agrees_with_minimax_even_if_the_policy_hides_moves(rules, stones, common):
    rng, known, proven = np.random.default_rng(0), {}, []
    search = TimedSearch(Batched(inference_for(UNTRAINED), sharpness=1000), config.Search(solver=False))
    for game in brute_force.random_games(rules, stones, 40, rng):
        if not search.search(game, rng, simulations=3000).obvious:
            for index, (board, colour) in boards(search, game).items():
                if (status := search.graph.nodes[index]["status"]) in RESULTS:
                    truth = brute_force.minimax(rules, board.astype(np.int16), colour, known)
                    assert RESULTS[status] == truth
                    proven.append(status)
    assert proven.count(common) >= 20


def test_in_renju_black_has_no_edge_for_a_forbidden_move():
    rules = Rules(11, 11, 5, RENJU)
    game = Game(rules, [58, 0, 59, 10, 38, 110, 49, 120])
    search = TimedSearch(Batched(STRONG, sharpness=50), SEARCH)
    search.search(game, np.random.default_rng(0), simulations=1)
    root = search.graph.nodes[search.graph.states["root"][0]]
    legal = {point for point in np.flatnonzero(game.stones == 0) if not game.forbidden(point)}
    assert game.forbidden(60) and set(edges_of(search.graph, root, "edges")["point"]) == legal


def test_a_crowded_graph_keeps_exactly_what_can_still_be_reached():
    def contents():
        graph, kept = search.graph, {}
        for index, (stones, _) in boards(search, game).items():
            node, edges = graph.nodes[index], edges_of(graph, graph.nodes[index], "edges")
            assert nodes.find(graph, node["key"]) == index
            kept[stones.tobytes()] = (
                node["mean"],
                node["visits"],
                edges[["point", "prior", "visits"]].tolist(),
            )
        return kept

    search, game, rng = TimedSearch(STRONG, SEARCH), Game(ELEVEN, [0, 60, 1]), np.random.default_rng(0)
    size = 2000 * BYTES_PER_NODE
    game.play(search.search(game, rng, simulations=1400, graph_bytes=size).move)
    state = search.graph.states[0]
    state["root"] = nodes.find(search.graph, nodes.key_of(search.graph.layouts[0], game.stones, game.ply))
    before, used = contents(), state["nodes"]
    search.search(game, rng, deadline=time.monotonic() + 100, simulations=1, graph_bytes=size)
    assert 100 < len(before) < state["nodes"] < len(before) + 10 < used
    after = contents()
    assert sum(after[position] != before[position] for position in before) < 40  # Those of one walk.
    search.search(Game(ELEVEN, [*game.moves, 120]), rng, simulations=500, graph_bytes=size)
    assert_sound(search, Game(ELEVEN, [*game.moves, 120]))


@pytest.mark.parametrize("weight", ["policy.bias", "policy.weight", "value.bias"])
def test_a_network_that_has_diverged_is_a_fault(weight):
    snapshot = untrained(config.Network(blocks=1, channels=8), seed=0)
    snapshot.weights[weight][:] = np.nan
    with pytest.raises(Fault, match="non-finite"):
        TimedSearch(inference_for(snapshot), SEARCH).search(
            Game(ELEVEN, [60, 49]), np.random.default_rng(0), simulations=9
        )


@pytest.mark.mpi
@pytest.mark.slow
def test_ranks_search_one_graph_together(world):
    network = inference_for(UNTRAINED)
    if world.rank:
        remote_inference.serve(world, network)
        return
    with remote_inference.RemoteInference(world) as helpers:
        search, game = TimedSearch(network, SEARCH, helpers), Game(ELEVEN, [60, 49])
        search.search(game, np.random.default_rng(0), simulations=3000)
        assert assert_sound(search, game) == 3001 and helpers.evaluations >= 16
