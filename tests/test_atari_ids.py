"""An Atari id gives what it is registered with, in every application. Stored runs keep their own task."""

import json

import gymnasium
import numpy as np
import pytest

import hpcrl
from hpcrl import migrations
from hpcrl.actor_critic import envs as actor_critic
from hpcrl.ncnes import episodes as ncnes
from hpcrl.runtime import catalogue
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store import storage
from hpcrl.unizero.tasks import envs as unizero
from tests import launch
from tests.test_any_task import command

pytest.importorskip("ale_py")

APPS = ["actor_critic", "ncnes", "unizero"]
PONG, UP, DOWN = "ALE/Pong-v5", 2, 3


def make_env(app, env_id, *, older=False, **options):
    """An older run's settings lack the key that says whether an id's keywords count."""
    values = {"env.id": env_id, "env.options": options}
    if older:
        values |= {"env.atari_keywords": migrations.upgrade_settings(app, values)["env.atari_keywords"]}
    settings = resolve.build(catalogue.find(app).config, values).env
    if app == "unizero":
        return unizero.make_env(settings, env_id)
    return ncnes.make_env(settings) if app == "ncnes" else actor_critic.make_env(settings, True)


def own_id(**keywords):
    name = f"Own{len(gymnasium.registry)}-v0"
    limit = keywords.pop("max_episode_steps", None)
    gymnasium.register(
        name, "ale_py.env:AtariEnv", max_episode_steps=limit, kwargs={"game": "pong"} | keywords
    )
    return name


def film(env):
    env.reset(seed=3)
    frames = np.array([env.step(action)[0] for action in [UP, DOWN] * 25])
    env.close()
    return frames.tobytes()


@pytest.mark.parametrize("app", APPS)
def test_v5_has_sticky_actions_except_in_an_older_run(app):
    sticky, plain = film(make_env(app, PONG)), film(make_env(app, "PongNoFrameskip-v4"))
    assert plain != sticky == film(make_env(app, "PongNoFrameskip-v4", sticky_actions=0.25))
    assert film(make_env(app, PONG, older=True, all_actions=False)) == plain
    assert film(make_env(app, PONG, repeat_action_probability=0)) == plain


def test_ncnes_repeats_a_quarter_of_the_frames_and_other_ones_in_each_episode():
    env, patterns = make_env("ncnes", PONG, frameskip=1), []
    for seed in (0, 1, 0):
        env.reset(seed=seed)
        stuck = []
        for _ in range(400):
            action = DOWN if env._held == env._actions[UP] else UP
            env.step(action)
            stuck.append(env._held != env._actions[action])
        patterns.append(stuck)
    env.close()
    assert patterns[0] == patterns[2] != patterns[1] and np.mean(patterns[:2]) == pytest.approx(
        0.25, abs=0.05
    )


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize("limit", [{"max_num_frames_per_episode": 60}, {"max_episode_steps": 20}])
def test_an_id_keeps_its_frames_its_actions_and_its_limit(app, limit):
    env = make_env(app, own_id(frameskip=3, full_action_space=True, **limit))
    first = env.reset(seed=0)[1]["episode_frame_number"]
    steps = [env.step(0) for _ in range(20)]
    env.close()
    assert env.action_space.n == 18 and steps[0][4]["episode_frame_number"] == first + 3
    assert [step[3] for step in steps] == [False] * 19 + [True]


def test_unizero_has_a_games_own_actions_and_sees_no_colour_where_the_id_has_none():
    own, older = make_env("unizero", own_id(obs_type="grayscale")), make_env("unizero", PONG, older=True)
    assert (own.action_space.n, own.reset()[0].shape) == (6, (1, 64, 64))
    assert (older.action_space.n, older.reset()[0].shape) == (18, (64, 64, 3))


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize(
    "keyword",
    [{"obs_type": "ram"}, {"mode": 1}, {"difficulty": 1}, {"frameskip": (2, 5)}, {"continuous": True}],
)
def test_a_keyword_that_cannot_be_honoured_is_refused_by_name(app, keyword):
    with pytest.raises(UsageError, match=f"has {next(iter(keyword))}="):
        make_env(app, own_id(**keyword))


def test_ale_pys_own_class_is_taken_as_it_is():
    import ale_py

    gymnasium.register("OwnRam-v0", ale_py.AtariEnv, kwargs={"game": "pong", "obs_type": "ram", "mode": 1})
    assert make_env("ncnes", "OwnRam-v0").reset(seed=0)[0].shape == (128,)


@pytest.mark.slow
def test_eval_names_an_older_task_and_does_not_average_it_with_the_registered_one(tmp_path, capsys):
    brief = {"run.steps": 8, "actor.games": 2, "actor.rollout": 4, "eval.max_steps": 3, "eval.episodes": 1}
    brief |= {"model.width": 8, "learning.minibatches": 1, "run.threads": 1}
    run = hpcrl.train("actor_critic", {"env.id": PONG, "run.dir": tmp_path / "run"} | brief)
    tree = storage.read(run / "best.h5")
    settings = json.loads(tree["settings"])
    migrated = migrations.upgrade_settings("actor_critic", {"env.id": PONG})
    settings["env"] |= {key: migrated[f"env.{key}"] for key in ("atari_keywords", "drop")}
    older = tmp_path / "older.h5"
    storage.write(older, "actor_critic", {"settings": json.dumps(settings), "model": tree["model"]})

    def played(*runs, **given):
        command("actor_critic", "eval")([str(one) for one in runs], {"eval.episodes": 1} | given)
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    assert played(run)["env"] == PONG
    assert played(older)["env"] == f"{PONG} with repeat_action_probability=0.0"
    assert film(hpcrl.load(older).make_env()) == film(make_env("actor_critic", PONG, sticky_actions=0))
    with pytest.raises(UsageError, match="different tasks"):
        played(run, older)
    assert played(run, older, **{"env.options": {"sticky_actions": 0.25}})["runs"][1]["env"] == PONG


@pytest.mark.slow
def test_unizero_does_not_start_from_a_model_whose_actions_mean_other_moves(tmp_path):
    brief = {"env.id": PONG, "run.steps": 2, "collect.games": 1, "collect.steps": 2, "eval.max_steps": 1}
    brief |= {
        "model.image_encoder": "cnn",
        "model.image_channels": 2,
        "replay.capacity": 200,
        "run.threads": 1,
    }
    first = hpcrl.train("unizero", brief | {"run.dir": tmp_path / "first", "env.options.all_actions": True})
    with pytest.raises(ValueError, match=r"env.options.all_actions=true"):
        hpcrl.train("unizero", brief | {"run.dir": tmp_path / "second", "run.init_from": first})


@pytest.mark.slow
def test_a_run_ends_without_a_report_of_leaks(tmp_path):
    words = f"env.id={PONG}", "run.steps=8", "actor.games=2", "actor.rollout=4", "eval.max_steps=3"
    assert "nanobind" not in launch.run("hpcrl.actor_critic", f"run.dir={tmp_path}", *words).stderr
