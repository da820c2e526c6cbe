import numpy as np
import pytest
import torch

from hpcrl.gomoku import config, gate
from hpcrl.gomoku.game import Game, rules_of
from hpcrl.gomoku.inference import CpuInference, HalfInference
from hpcrl.gomoku.learning import Learner, make_batch
from hpcrl.gomoku.model import PolicyValueNetwork
from hpcrl.gomoku.rules import Rules
from hpcrl.gomoku.selfplay import Games, SelfPlay
from hpcrl.gomoku.weights import random_weights
from hpcrl.runtime.world import Group, finish

CPU = torch.device("cpu")
NETWORK = config.Network(blocks=2, channels=8, history=2)


def lively_weights():
    """Fresh weights leave the blocks and the heads near zero, where a mistake would not show."""
    rng = np.random.default_rng(0)
    return {
        name: w + rng.normal(0, 0.08, w.shape).astype(np.float32)
        for name, w in random_weights(NETWORK, 0).items()
    }


def played_games(settings):
    play, network = SelfPlay(settings, 8, np.random.default_rng(0)), CpuInference(lively_weights(), 1)
    for _ in range(300):
        play.step(network)
    return play.take_finished()


SMALL = config.GomokuConfig(
    board=config.Board(size=6, connect=4), network=NETWORK, search=config.Search(simulations=4)
)


def test_a_symmetry_moves_a_position_and_its_policy_together():
    game = Game(Rules(5, 5), [1, 7, 13, 4, 20])
    policy = np.arange(25, dtype=np.float32)
    rows = Games.of([(game, [policy] * 5)], 25).positions()
    batch = make_batch(
        {name: np.repeat(column[4:], 8, axis=0) for name, column in rows.items()}, np.arange(8), 6, CPU
    )

    def stones(*points):
        return np.isin(np.arange(25), points)

    ones = np.ones(25)
    upright = np.stack([stones(1, 13), stones(1), stones(7, 4), stones(7), ones, ones, policy]).reshape(
        7, 5, 5
    )
    expected = [np.rot90(side, turns, (1, 2)) for side in (upright, upright[:, ::-1]) for turns in range(4)]
    shown = np.concatenate([batch.planes.numpy(), batch.policies.numpy().reshape(8, 1, 5, 5)], axis=1)
    assert sorted(image.tolist() for image in shown) == sorted(image.tolist() for image in expected)


@pytest.mark.parametrize(
    "search", [SMALL.search, config.Search(method="puct", simulations=6, keep_subtree=True)]
)
def test_each_position_has_its_own_board_policy_and_result(search):
    games = played_games(SMALL.model_copy(update={"search": search}))
    rows, row = games.positions(), 0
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


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_onnx_and_half_precision_agree_with_the_trained_network(device):
    weights = lively_weights()
    planes = (np.random.default_rng(0).random((5, 6, 9, 7)) < 0.3).astype(np.float32)
    expected = [output.detach().numpy() for output in PolicyValueNetwork(weights)(torch.from_numpy(planes))]
    assert expected[1].std() > 1e-3
    for network, tolerance in ((CpuInference(weights, 1), 1e-5), (HalfInference(weights, device, 1), 2e-2)):
        for ours, theirs in zip(network.submit(planes)(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.mpi
def test_several_trainers_make_the_same_update_as_one(world):
    rows = {name: column[:100] for name, column in played_games(SMALL).positions().items()}
    turns = np.arange(100) % 8

    def trained(group):
        learner, share = (
            Learner(lively_weights(), config.Trainer(warmup_updates=0), CPU),
            slice(group.rank, None, group.size),
        )
        batch = make_batch({name: column[share] for name, column in rows.items()}, turns[share], 6, CPU)
        norms = [finish(learner.update(batch, 100, group))["gradient_norm"] for _ in range(3)]
        with torch.no_grad():
            logits, values = learner.network(make_batch(rows, turns, 6, CPU).planes)
        return norms, logits.softmax(1), values

    alone = trained(Group())
    assert alone[0][0] != pytest.approx(alone[0][2], rel=1e-2)
    torch.testing.assert_close(trained(world), alone, atol=1e-4, rtol=1e-4)
    if world.rank < 2:
        torch.testing.assert_close(trained(world.subgroup([0, 1])), alone, atol=1e-4, rtol=1e-4)


def promotion_chance(win, lose, settings):
    """Follow every course that the test can take, for openings won and lost with these chances."""
    open_cases, promoted = {(0, 0): 1.0}, 0.0
    for played in range(1, settings.max_pairs + 1):
        following = {}
        for (won, lost), chance in open_cases.items():
            for case, step in (
                ((won + 1, lost), win),
                ((won, lost + 1), lose),
                ((won, lost), 1 - win - lose),
            ):
                following[case] = following.get(case, 0) + chance * step
        verdicts = {
            case: gate.verdict(*case, played, settings) if played % settings.pairs == 0 else None
            for case in following
        }
        promoted += sum(chance for case, chance in following.items() if verdicts[case])
        open_cases = {case: chance for case, chance in following.items() if verdicts[case] is None}
    assert not open_cases
    return promoted


@pytest.mark.parametrize("pairs", [1, 16])
def test_the_gate_rarely_passes_an_equal_network_and_usually_a_stronger_one(pairs):
    settings = config.Gate(pairs=pairs)
    assert all(promotion_chance(decided / 2, decided / 2, settings) <= 0.05 for decided in (0.2, 0.5, 1.0))
    assert promotion_chance(0.65**2, 0.35**2, settings) > 0.8  # It wins 65% of games: 108 Elo.
