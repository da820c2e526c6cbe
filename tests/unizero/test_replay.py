import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.store.checkpoints import Chunks
from hpcrl.unizero.config.training import ReplaySettings
from hpcrl.unizero.learning.batches import cut_batch
from hpcrl.unizero.learning.losses import targets
from hpcrl.unizero.learning.replay import ReanalysedTargets, Replay
from hpcrl.unizero.learning.sum_tree import SumTree
from hpcrl.unizero.roles.collector import Collector
from hpcrl.unizero.search.planner import Planner
from hpcrl.unizero.tasks.envs import describe_task
from tests.unizero.helpers import CHOOSING, STEERING, random_model, segments, settings


def new_replay(task=CHOOSING, **options):
    return Replay(task, ReplaySettings(**{"capacity": 1000} | options), 8)


def cut(replay, starts, **options):
    options = {"window": 3, "return_steps": 5, "discount": 0.9} | options
    return cut_batch(replay, np.array(starts), np.ones(len(starts), np.float32), **options)


def worth_ten(config, task):
    target = random_model(config, [task]).views[0]
    target.value.out.weight.zero_()
    target.value.out.bias.copy_(target.bins.two_hot(torch.tensor(10.0)).log())
    return target


@pytest.mark.parametrize(("terminated", "expected"), [(True, [2.8, 2]), (False, [10.9, 11])])
def test_truncation_bootstraps_and_termination_does_not(terminated, expected):
    replay = new_replay()
    columns = {"reward": [0, 1, 2, 0, 50], "terminated": [0, 0, terminated, 0, 0]}
    begins = [True, False, False, True, False]
    replay.add_segments(segments(CHOOSING, 1, 5, np.random.default_rng(0), begins=begins, **columns), 0)
    batch = cut(replay, [0])
    assert_allclose(targets(worth_ten(settings(), CHOOSING), batch)[1][0, :2], expected, rtol=1e-4)
    assert_allclose(batch.weights, [[0.5, 0.5, 0]])
    assert batch.continues[0, :2].tolist() == [1, not terminated]


@pytest.mark.parametrize(("limit", "ends_by_falling"), [(5, False), (500, True)])
def test_real_episodes_keep_their_last_observation_and_how_they_ended(limit, ends_by_falling):
    config = settings("env.id=CartPole-v1", f"env.options={{CartPole-v1: {{max_episode_steps: {limit}}}}}")
    task = describe_task(config.env, "CartPole-v1")
    target, replay, collector = worth_ten(config, task), new_replay(task), Collector(task, 2, config)
    options = {"temperature": 1, "epsilon": 1, "enough": lambda _, rollout: len(rollout.returns) >= 3}
    rollout = finish(collector.collect(Planner(target, config), np.random.default_rng(0), **options))
    replay.add_segments(rollout.segments, 0)
    assert replay.steps == rollout.steps

    episode = np.unique(replay.chains(np.array([0]), 200))
    assert len(episode) - 1 in rollout.returns
    place, _, angle, _ = np.abs(replay["observation"][episode[-1]])
    assert (place > 2.4 or angle > 0.2094) == ends_by_falling
    value = targets(target, cut(replay, [episode[-2]]))[1][0, 0]
    assert float(value) == pytest.approx(1 if ends_by_falling else 10, rel=1e-4)


def numbered_play(rng, replay, rounds):
    """Add rounds from two sources. Return all episodes as lists of rows; `observation` numbers the rows."""
    episodes, playing, count = [], {}, 0
    for _ in range(rounds):
        for source, games in enumerate((2, 3)):
            made = segments(CHOOSING, games, int(rng.integers(1, 6)), rng)
            made["begins"] = np.zeros(made["begins"].shape, bool)
            for game, step in np.ndindex(made["begins"].shape):
                if not playing.get((source, game)):
                    made["begins"][game, step], playing[source, game] = True, []
                    episodes.append(playing[source, game])
                ends = not made["begins"][game, step] and rng.random() < 0.15
                made["terminated"][game, step] = ends and rng.random() < 0.5
                made["observation"][game, step, 0], count = count / 100, count + 1
                row = {name: values[game, step] for name, values in made.items()}
                playing[source, game].append(row | {"number": count - 1})
                if ends:
                    playing[source, game] = None
            replay.add_segments(made, source)
    return episodes, count


@pytest.mark.parametrize(("capacity", "return_steps"), [(1000, 1), (61, 2), (61, 5), (7, 2)])
def test_windows_and_targets_equal_those_of_plain_lists_of_episodes(capacity, return_steps):
    rng, replay = np.random.default_rng(capacity), new_replay(capacity=capacity)
    target = random_model(settings()).views[0]
    episodes, count = numbered_play(rng, replay, 12)
    kept = [[row for row in episode if row["number"] >= count - capacity] for episode in episodes]
    places = {row["number"]: (episode, t) for episode in kept for t, row in enumerate(episode[:-1])}
    starts, _ = replay.draw(replay.steps, rng)
    numbers = np.rint(replay["observation"][starts, 0] * 100).astype(int)
    assert sorted(numbers) == sorted(places) != []

    batch, history = cut(replay, starts, return_steps=return_steps), replay.history(starts, 3)
    next_latents, values = targets(target, batch)
    for window, (episode, t) in enumerate(places[number] for number in numbers):
        seen = torch.tensor(np.array([row["observation"] for row in episode]))
        taken = torch.tensor(np.array([row["action"] for row in [*episode[1:], episode[0]]]))
        assert_array_equal(
            history.observations[window, -history.lengths[window] :], seen[max(0, t - 2) : t + 1]
        )
        last = len(episode) - 1
        assert np.count_nonzero(batch.weights[window]) == min(3, last - t)
        for step in range(t, min(t + 3, last)):
            first, end = min(t + return_steps, last), min(step + return_steps, last)
            at_latents, _ = target.read(
                target.encode(seen[None, first : end + 1]), taken[None, first : end + 1]
            )
            value = (
                0
                if episode[end]["terminated"]
                else float(target.bins.decode(target.value(at_latents))[0, -1])
            )
            for row in reversed(episode[step + 1 : end + 1]):
                value = row["reward"] + 0.9 * value
            assert float(values[window, step - t]) == pytest.approx(value, rel=1e-3, abs=2e-3)
            assert_allclose(next_latents[window, step - t], target.encoder(seen[step + 1]), atol=1e-5)
            assert_allclose(batch.policies[window, step - t], episode[step + 1]["policy"], atol=1e-6)
            assert_array_equal(batch.actions[window, step - t], taken[step])
    assert batch.weights.sum() == pytest.approx(1)


def test_priorities_of_1_2_and_4():
    rng, replay = np.random.default_rng(0), new_replay(priorities="error")
    replay.add_segments(segments(CHOOSING, 1, 4, rng, error=[9, 1, 2, 4]), 0)
    drawn = [replay.draw(1, rng)[0][0] for _ in range(10_000)]
    assert_allclose(np.bincount(drawn) / 10_000, [0.2078, 0.3149, 0.4773], atol=0.015)
    slots, weights = replay.draw(3, rng)
    assert_allclose(weights[np.argsort(slots)], [1, 0.8467, 0.7170], atol=1e-4)


def test_new_steps_can_start_at_the_maximum_and_no_priorities_is_uniform():
    rng, replays = np.random.default_rng(0), (new_replay(priorities="maximum"), new_replay())
    for replay in replays:
        replay.add_segments(segments(CHOOSING, 1, 3, rng), 0)
        replay.prioritise(np.array([0, 1]), np.array([7.0, 0.5]))
        replay.add_segments(segments(CHOOSING, 1, 2, rng), 0)
    assert_allclose(replays[0].priorities(np.array([0, 1, 3])), [7, 0.5, 7], atol=1e-4)
    assert replays[1].draw(3, rng)[1].tolist() == [1, 1, 1]


def test_the_sum_tree_never_draws_a_weight_of_zero_or_one_twice():
    rng, tree = np.random.default_rng(0), SumTree(5000)
    slots = rng.choice(5000, 300, replace=False)
    tree.assign(np.arange(5000), np.full(5000, 1e12))
    tree.assign(np.arange(5000), np.zeros(5000))
    tree.assign(slots, 10 ** rng.uniform(-9, 9, 300))
    for _ in range(2):
        assert sorted(tree.draw(300, rng)[0]) == sorted(slots)


def test_a_sweep_waits_for_data_and_goes_round_the_oldest_segments():
    rng, replay = np.random.default_rng(0), new_replay(segment=10, sweep_windows=10)
    replay.add_segments(segments(CHOOSING, 1, 40, rng), 0)
    assert len(replay.choose_sweep(3, rng)) == 0
    replay.add_segments(segments(CHOOSING, 1, 80, rng, begins=[False] * 80), 0)
    swept = [replay.choose_sweep(3, rng) for _ in range(3)]
    assert [len(slots) for slots in swept] == [30] * 3 and sorted(np.concatenate(swept)) == list(range(90))


@pytest.mark.parametrize("capacity", [50, 20, 90])
def test_a_saved_replay_keeps_its_priorities_and_new_targets(tmp_path, capacity):
    rng, chunks = np.random.default_rng(0), Chunks(tmp_path, "unizero", "trainer0")
    before = new_replay(STEERING, capacity=50, priorities="error")
    after = new_replay(STEERING, capacity=capacity, priorities="error")
    for number in range(3):
        before.add_segments(segments(STEERING, 2, 12, rng, begins=[number == 0, *[False] * 11] * 2), 0)
        before.state(chunks)
        slots, _ = before.draw(20, rng)
        before.prioritise(slots, rng.random(20))
        before.replace_targets(ReanalysedTargets(slots, rng.random((20, 8)), rng.random((20, 8, 2))))
    after.load(chunks, before.state(chunks))

    def steps(replay):
        starts, _ = replay.draw(replay.steps, rng)
        batch = cut(replay, starts)
        parts = batch.policies[:, 0], batch.sampled_actions[:, 0], batch.returns, replay.priorities(starts)
        return {
            seen.tobytes(): b"".join(p[i].tobytes() for p in parts)
            for i, seen in enumerate(batch.observations)
        }

    fewer, more = sorted((steps(before), steps(after)), key=len)
    assert fewer.items() <= more.items() and len(fewer) >= min(capacity, 50) - 2


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_no_step_links_over_a_lost_chunk(tmp_path, lost):
    rng, chunks = np.random.default_rng(0), Chunks(tmp_path, "unizero", "trainer0")
    replay = new_replay(priorities="error")
    for serial in range(3):  # Two games of one episode each, whose observations are (game, step, 0, 0).
        made = segments(CHOOSING, 2, 5, rng, begins=[[serial == 0, *[False] * 4]] * 2)
        made["observation"][:] = [[[game, 5 * serial + step, 0, 0] for step in range(5)] for game in range(2)]
        replay.add_segments(made, 0)
        chunks.begin(serial)
        state = replay.state(chunks)
    (tmp_path / "replay" / state["chunks"][lost]).unlink()
    for serial in (3, 4):  # The second resume knows nothing of the loss.
        replay = new_replay(priorities="error")
        replay.load(chunks, state)
        assert (len(replay), replay.steps) == (20, 16 if lost == 1 else 18)
        now, later = replay["observation"][replay.chains(replay.draw(replay.steps, rng)[0], 2).T]
        assert_array_equal(later - now, [[0, 1, 0, 0]] * replay.steps)
        chunks.begin(serial)
        state = replay.state(chunks)


def test_in_training_a_lost_life_ends_an_episode_and_the_game_goes_on():
    pytest.importorskip("ale_py")
    options = "env.options={ALE/Breakout-v5: {episodic_life: true}}"
    config = settings("env.id=ALE/Breakout-v5", options, "search.simulations=1")
    task = describe_task(config.env, "ALE/Breakout-v5")
    collector, planner = Collector(task, 1, config), Planner(random_model(config, [task]).views[0], config)
    options = {"temperature": 1, "epsilon": 1, "enough": lambda _, rollout: len(rollout.returns) >= 2}
    rollout = finish(collector.collect(planner, np.random.default_rng(0), **options))
    collector.close()
    frames, ends = rollout.segments["observation"][0], np.flatnonzero(rollout.segments["terminated"][0])
    assert len(ends) == 2 and (frames[ends[0] + 1] == frames[ends[0]]).all()


def test_atari_frames_are_stored_once_as_bytes():
    config = settings("env.id=ALE/Pong-v5")
    task = describe_task(config.env, "ALE/Pong-v5")
    replay, collector = new_replay(task), Collector(task, 1, config)
    planner = Planner(random_model(config, [task]).views[0], config)
    options = {"temperature": 1, "epsilon": 1, "enough": lambda steps, _: steps == 6}
    replay.add_segments(finish(collector.collect(planner, np.random.default_rng(0), **options)).segments, 0)
    collector.close()
    assert (task.choices, len(replay), replay.steps) == (6, 7, 6)
    assert (replay["observation"].dtype, replay["observation"].shape[1:]) == (np.uint8, (3, 64, 64))
    assert replay.bytes_per_row < 1.02 * 3 * 64 * 64
    assert np.ptp(replay["observation"][6].mean((1, 2))) > 20  # Pong's brown, and no grey.
