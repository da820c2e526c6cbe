"""A credential in env.options reaches the environment and the run's config.yaml, and nothing else."""

import stat

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

import hpcrl
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.credentials import hidden, hidden_keys
from tests import launch

KEYS = "first-3fa85f64", "second-5717b3fc"


def licensed(api_key, continuous=False):
    assert api_key in KEYS
    return PendulumEnv() if continuous else CartPoleEnv()


gymnasium.register("NeedsKey-v0", licensed, max_episode_steps=20)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "x"},
        {"apiKey": "x"},
        {"HF_TOKEN": "x"},
        {"password": 1234},
        {"client_secret": "x"},
        {"openai_key": "sk-abc"},
        {"key": "3fa85f6457174562"},
        {"auth": ["me", "x"]},
        {"credentials": {"user": "me"}},
        {"server": {"headers": {"Authorization": "x"}}},
        {"url": "postgres://me:x@host/db"},
        {"url": "https://host/run?token=x"},
        {"url": "https://x@host/repository"},
        {"url": "postgres://me:x/y@host/db"},
        {"oauth": "x"},
        {"arguments": ["--password", "x"]},
        {"command": "solver --token x"},
        {"hub": "hf_" + "x" * 30},
    ],
    ids=str,
)
def test_what_looks_like_a_credential_is_hidden(options):
    safe = hidden(options)
    assert any(hidden_keys(safe, "options")) and safe.keys() == options.keys() and hidden(safe) == safe
    assert "x" not in str(list(safe.values()))


@pytest.mark.parametrize(
    ("name", "one", "other", "is_one_task"),
    [
        ("level_key", "level_01", "level_02", False),
        ("start_token", "red", "blue", False),
        ("url", "db://me:x@host/easy", "db://me:x@host/hard", False),
        ("url", "db://me:x@host/easy", "db://me:y@host/easy", True),
        ("api_key", *KEYS, True),
        ("HF_TOKEN", *KEYS, True),
    ],
)
def test_hiding_merges_renewed_credentials_and_no_tasks(name, one, other, is_one_task):
    assert (hidden({name: one}) == hidden({name: other})) == is_one_task


def test_ordinary_options_are_kept():
    options = {"obs_key": "image", "has_key": True, "num_tokens": 5, "tokenizer": "bpe", "secret": 7}
    options |= {"keys": ["red", "blue"], "url": "http://host:80/run", "map_name": "8x8", "bypass": "left"}
    options |= {"arguments": ["--size", 3, "--fast"], "page": "https://host/@me"}
    assert hidden(options) == options


@pytest.mark.parametrize("app", ["actor_critic", "ncnes", "robot", "unizero"])
def test_only_the_runs_config_holds_a_credential(app, tmp_path, capfd):
    def train(key, steps):
        task = {"env.ids": ["NeedsKey-v0"]} if app == "unizero" else {"env.id": "NeedsKey-v0"}
        options = {"api_key": key, "continuous": app == "robot"}
        settings = {"env.options": options, "run.dir": tmp_path, "run.steps": steps, "run.threads": 1}
        hpcrl.train(app, task | settings, files=launch.ROOT / f"tests/{app}/tiny.yaml")

    train(KEYS[0], 100)
    train(KEYS[1], 2000 if app == "ncnes" else 300)

    files = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    holders = [name for name in files if any(key.encode() in files[name] for key in KEYS)]
    assert holders == ["config.yaml"] and not any(key in capfd.readouterr().err for key in KEYS)
    assert stat.S_IMODE((tmp_path / "config.yaml").stat().st_mode) == 0o600
    assert str(tmp_path).encode() not in files["best.h5"]
    hpcrl.load(tmp_path).make_env().close()
    shared = hpcrl.load(tmp_path / "best.h5")
    with pytest.raises(UsageError, match=r"env.options.api_key=\.\.\."):
        shared.make_env()
    shared.make_env(api_key=KEYS[0]).close()


@pytest.mark.slow
def test_wandb_gets_neither_the_credential_nor_the_command_line(tmp_path):
    pytest.importorskip("wandb")
    task = "env.id=tests.test_credentials:NeedsKey-v0", f"env.options.api_key={KEYS[0]}"
    launch.run("hpcrl.ncnes", "tests/ncnes/tiny.yaml", *task, f"run.dir={tmp_path}", "run.wandb_project=x")

    (record,) = (path.read_bytes() for path in tmp_path.glob("wandb/offline-*/*.wandb"))
    assert b"api_key" in record
    assert [
        text for text in (KEYS[0], "tiny.yaml", str(tmp_path), "bin/python") if text.encode() in record
    ] == []
    assert not list(tmp_path.glob("wandb/*/files/requirements.txt"))
