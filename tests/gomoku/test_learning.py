import numpy as np
import pytest
import torch

from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.learning.batches import make_batch
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku import config
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.rules import Rules, winning_points
from hpcrl.gomoku.networks.factory import GomokuNetworks, untrained
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.training import Gomoku
from hpcrl.nn.optim import weights_of
from hpcrl.runtime.comm.group import Group, finish
from tests.gomoku.networks import NETWORK, lively

CPU = torch.device("cpu")


def played_games(settings):
    play, network = (
        SelfPlay(Gomoku(settings), settings, 8, np.random.default_rng(0)),
        inference_for(lively()),
    )
    play.fill(8)
    for _ in range(300):
        play.step(network)
    return play.take_finished()


SMALL = config.GomokuConfig(
    board=config.Board(size=6, connect=4), network=NETWORK, search=config.Search(simulations=4)
)
GAME = Gomoku(SMALL)
FIVE_BY_FIVE = Gomoku(
    config.GomokuConfig(
        board=config.Board(size=5), network=config.Network(lines=False, history=2, shapes=False)
    )
)


def test_a_symmetry_moves_a_position_and_its_policy_together():
    game = Game(Rules(5, 5), [1, 7, 13, 4, 20])
    policy = np.arange(25, dtype=np.float32)
    rows = Games.of([(game, [policy] * 5)], 25).positions(FIVE_BY_FIVE)
    rows = {name: np.repeat(column[4:], 8, axis=0) for name, column in rows.items()}
    batch = make_batch(FIVE_BY_FIVE, rows, np.arange(8))

    def stones(*points):
        return np.isin(np.arange(25), points)

    ones = np.ones(25)
    upright = np.stack([stones(1, 13), stones(1), stones(7, 4), stones(7), ones, ones, policy]).reshape(
        7, 5, 5
    )
    expected = [np.rot90(side, turns, (1, 2)) for side in (upright, upright[:, ::-1]) for turns in range(4)]
    shown = np.concatenate([batch.inputs.numpy(), batch.policies.numpy().reshape(8, 1, 5, 5)], axis=1)
    assert sorted(image.tolist() for image in shown) == sorted(image.tolist() for image in expected)


@pytest.mark.parametrize(
    "search", [SMALL.search, config.Search(method="puct", simulations=6, keep_subtree=True)]
)
def test_each_position_has_its_own_board_policy_and_result(search):
    whole_games = config.SelfPlay(balanced=0, opening_stones=0, agree_draws=False)
    every_move = {"selfplay": whole_games, "replay": config.Replay(obvious=1)}
    games = played_games(SMALL.model_copy(update={"search": search, **every_move}))
    rows, row = games.positions(GAME), 0
    assert len(rows["ply"]) == len(games.moves)
    for length in games.lengths:
        game, first = Game(rules_of(SMALL.board)), row
        for move in games.moves[first : first + length]:
            assert (rows["stones"][row] == game.stones).all() and not rows["policy"][row][
                game.stones != 0
            ].any()
            assert rows["policy"][row].sum() == pytest.approx(1, abs=5e-3)
            game.play(int(move))
            row += 1
        last_mover_won = abs(game.outcome)
        assert rows["result"][first:row][::-1].tolist() == [
            last_mover_won * (-1) ** back for back in range(length)
        ]
    assert row == len(games.moves) > 100


@pytest.mark.mpi
@pytest.mark.slow
def test_several_trainers_make_the_same_update_as_one(world):
    rows = {name: column[:100] for name, column in played_games(SMALL).positions(GAME).items()}
    turns = np.arange(100) % 8

    def trained(group):
        learner, share = (
            Learner(GAME, lively(), config.Trainer(warmup_updates=0), CPU),
            slice(group.rank, None, group.size),
        )
        batch = make_batch(GAME, {name: column[share] for name, column in rows.items()}, turns[share])
        norms = [finish(learner.update(batch, 100, group))["gradient_norm"] for _ in range(3)]
        with torch.no_grad():
            logits, values = learner.network(make_batch(GAME, rows, turns).inputs)
        return norms, logits.softmax(1), values

    alone = trained(Group())
    assert alone[0][0] != pytest.approx(alone[0][2], rel=1e-2)
    torch.testing.assert_close(trained(world), alone, atol=1e-4, rtol=1e-4)
    if world.rank < 2:
        torch.testing.assert_close(trained(world.subgroup([0, 1])), alone, atol=1e-4, rtol=1e-4)


def test_value_targets_are_a_mixture_of_later_values_and_the_result():
    game, nothing, even = Game(Rules(5, 5, 3), [0, 5, 1, 6, 2]), np.zeros(25), np.full(25, 0.04)
    games = Games.of([(game, [nothing, even, even, even, even])] * 2, 25, [np.nan, 0.5, np.nan, -0.25, 1] * 2)
    rows = games.positions(FIVE_BY_FIVE, value_lambda=0.5)
    assert rows["ply"].tolist() == [1, 2, 3, 4] * 2
    # White moves first here. Each estimate takes half of the weight that is left, and the result the rest.
    first = 0.5 * 0.5 + 0.25 * -0.25 + 0.125 * -1 + 0.125 * -1
    np.testing.assert_allclose(rows["result"], [first, 0.625, -0.625, 1] * 2)


def test_random_openings_and_obvious_moves_are_played_but_not_learned_from():
    games = played_games(SMALL.model_copy(update={"replay": config.Replay(obvious=0)}))
    rows, rules = games.positions(GAME), rules_of(SMALL.board)
    assert 0 < len(rows["ply"]) < len(games.moves) - len(games.lengths)
    assert not any(winning_points(rules, stones, side)[0] for stones in rows["stones"] for side in (0, 1))


@pytest.mark.parametrize(
    ("agree", "bias", "ends_early"), [(True, 0, True), (False, 0, False), (True, 1, False)]
)
def test_only_level_games_on_a_crowded_board_are_agreed_drawn(agree, bias, ends_early):
    settings = config.GomokuConfig(
        board=config.Board(size=6),
        network=NETWORK,
        search=config.Search(simulations=1),
        selfplay=config.SelfPlay(agree_draws=agree),
    )
    snapshot = untrained(NETWORK, 0)
    snapshot.weights["value.bias"][:] = bias
    network = inference_for(snapshot)
    play = SelfPlay(Gomoku(settings), settings, 16, np.random.default_rng(0))
    play.fill(16)
    for _ in range(150):
        play.step(network)
    games = play.take_finished()
    drawn = games.lengths[games.outcomes == 0]
    assert len(drawn) > 10 and drawn.min() >= 36 / 3
    assert (np.median(drawn) < 30) == ends_early


def test_the_rate_warms_up_and_then_falls_as_a_root():
    def rates(**settings):
        learner = Learner(GAME, lively(), config.Trainer(learning_rate=1, warmup_updates=3, **settings), CPU)
        for learner.optimiser.steps in 0, 1000, 5000:
            yield learner.learning_rate()

    assert list(rates(halve_at=1000)) == [0.25, 0.5, 0.25]
    assert list(rates(halve_at=None)) == [0.25, 1, 1]


def test_the_offered_network_is_the_stated_average_of_the_trained_ones():
    rows = played_games(SMALL).positions(GAME)
    batch = make_batch(GAME, rows, np.zeros(len(rows["ply"]), int))
    learner, seen = (
        Learner(GAME, lively(), config.Trainer(averaging=1, warmup_updates=0), CPU),
        [lively().weights],
    )
    for _ in range(4):
        finish(learner.update(batch, len(rows["ply"]), Group()))
        seen.append(weights_of(learner.network))
    for name, average in learner.snapshot().weights.items():
        np.testing.assert_allclose(average, np.mean([weights[name] for weights in seen], 0), atol=1e-6)
    np.testing.assert_equal(weights_of(learner.network), seen[-1])


def test_a_new_policy_likes_to_make_and_to_stop_an_open_four():
    game = Game(Rules(11, 11), [59, 0, 60, 120, 61])
    rows = {"stones": np.stack([game.stones] * 2), "ply": np.array([5, 6], np.int16)}
    rows |= {"policy": rows["stones"], "result": rows["ply"]}
    planes = make_batch(Gomoku(config.GomokuConfig()), rows, np.zeros(2, int)).inputs.numpy()
    logits, _ = inference_for(GomokuNetworks(config.GomokuConfig()).new()).submit(planes).result()
    assert set(logits.argmax(1)) <= {58, 62}
