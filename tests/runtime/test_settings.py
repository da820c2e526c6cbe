import dataclasses
from typing import Any

import hypothesis
import pytest
from hypothesis import strategies

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.runner.experiment import resolve_config
from hpcrl.runtime.settings import setting
from hpcrl.runtime.settings.yaml_text import to_yaml
from hpcrl.runtime.store.models import write_best
from tests.runtime.toy.app import APP, ToyConfig, ToySettings

CLEAN = "run:\n  dir: runs/é\n  steps: 1e6\n  device: cpu\ntoy:\n  width: 7\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def resolved(*arguments):
    return resolve.build(ToyConfig, resolve.given_values(ToyConfig, list(map(str, arguments))))


def test_later_wins_and_words_beat_files(tmp_path):
    (tmp_path / "a.yaml").write_text("run: {seed: 1, steps: 1, updates: 1}")
    (tmp_path / "lr=2.yaml").write_text("run.steps: 2\nrun.updates: 2")
    run = resolved("run.updates=3", tmp_path / "a.yaml", tmp_path / "lr=2.yaml").run
    assert (run.dir, run.seed, run.steps, run.updates) == ("runs/toy", 1, None, 3)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("steps=1e6", 1_000_000),
        ("steps=1_000_000", 1_000_000),
        ("steps=null", None),
        ("seed=010", 10),
        ("minutes=.5", 0.5),
        ("dir=007", "007"),
        ("dir=2026-01-01", "2026-01-01"),
        ("dir=runs/a: b #1 [x]", "runs/a: b #1 [x]"),
        ("device=CPU", "cpu"),
        ("progress=off", "off"),
        ("role_devices={worker: cpu}", {"worker": "cpu"}),
    ],
)
def test_a_value_is_read_as_its_key_asks_and_survives_config_yaml(tmp_path, word, expected):
    config = resolved(f"run.{word}")
    value = getattr(config.run, word.partition("=")[0])
    assert value == expected and type(value) is type(expected)
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    assert resolved(tmp_path / "config.yaml") == config


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("  ", "\t").encode(),
        CLEAN.replace("\n", "  \n\n").replace("steps", "Steps").replace("toy", "TOY").encode(),
        f"---\n# mine\n{CLEAN}...\n".encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, data):
    (tmp_path / "mine.yaml").write_bytes(data)
    assert resolved(tmp_path / "mine.yaml") == resolved(
        "run.dir=runs/é", "run.steps=1000000", "run.device=cpu", "toy.width=7"
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("run:\n  seed: 1\n  seed: 2", "line 3: run.seed is set twice"),
        ("run:\n  stepz: 1", "line 2: unknown setting run.stepz. Did you mean run.steps"),
        ("width: 3", "Did you mean toy.width"),
        ("run: 3", "run is a section"),
        ("run:\n  steps: 1.5", "run.steps=1.5"),
        ("run:\n  steps: true", "run.steps=true"),
        ("run:\n  minutes: nan", "run.minutes"),
        ("run:\n  seed: [1\n", "not valid YAML"),
        ("run:\n  dir: !!python/object/apply:os.getcwd []", "no YAML tags"),
        ("run.seed=1", "key: value"),
        ("run:\n  seed:1", "Indent them as `key: value`"),
        ("run:\n  seed = 1\n  steps: 2", "space after the colon"),
        ("run:\n  seed: 1\n\tsteps: 2", "line 3: .*not tabs"),
        ("```yaml\nrun.seed: 1\n```", "backticks"),
        ("run:\n  dir: \u201cruns/a\u201d", "line 2: run.dir is in curly quotes"),
        ("run:\n  wandb_project: team/study", "WANDB_ENTITY"),
        pytest.param("run.dir: " + "[" * 60_000, "nests too deep", id="deep"),
        pytest.param(BOMB, "aliases", id="bomb"),
        pytest.param("#" * 70_000, "larger than the limit", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, complaint):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        resolved(tmp_path / "bad.yaml")


class LaterToySettings(ToySettings):
    depth: int = setting(3, "Came after the first release.", fixed=True)


class LaterConfig(ToyConfig):
    toy: LaterToySettings = LaterToySettings()


def test_a_new_run_takes_the_inherited_keys_of_init_from_unless_they_are_given(tmp_path):
    later = dataclasses.replace(APP, config=LaterConfig, inherited=("toy.width", "toy.depth"))
    write_best(tmp_path / "best.h5", "toy", resolved("toy.width=9", "toy.window=9"), {"total": 0})
    words = [f"run.init_from={tmp_path}", f"run.dir={tmp_path / 'new'}"]
    toy = resolve_config(later, words).toy
    assert (toy.width, toy.depth, toy.window) == (9, 3, 200)
    assert resolve_config(later, [*words, "toy.width=2"]).toy.width == 2


def test_a_model_does_not_bring_the_hardware_that_it_was_trained_on():
    saved = resolved("run.device=cuda", "run.threads=32", "run.seed=5").model_dump(mode="json")
    run = resolve.over_saved(ToyConfig, saved, {}).run
    assert (run.device, run.threads, run.seed) == ("auto", None, 5)


class OptionsConfig(ToyConfig):
    name: str | None = setting(None, "Any text.")
    options: dict[str, Any] = setting({}, "Keywords.")


LOOKALIKES = [
    "none",
    "None",
    "NULL",
    "~",
    "",
    "True",
    "1e6",
    "1_0",
    "007",
    "inf",
    "nan",
    ".inf",
    "\u201cq",
    "a\xa0b",
]
TEXTS = strategies.sampled_from(LOOKALIKES) | strategies.text(max_size=8)
SCALARS = (
    TEXTS
    | strategies.none()
    | strategies.booleans()
    | strategies.integers()
    | strategies.floats(allow_nan=False, allow_subnormal=False)  # Other tests make torch flush those.
)


@hypothesis.settings(deadline=None, max_examples=50, derandomize=True, database=None)
@hypothesis.example("none", dict(zip(LOOKALIKES, LOOKALIKES, strict=True)) | {"limit": float("-inf")})
@hypothesis.given(
    TEXTS, strategies.dictionaries(TEXTS, SCALARS | strategies.lists(SCALARS, max_size=3), max_size=3)
)
def test_config_yaml_gives_back_every_value(tmp_path_factory, name, options):
    config, path = (
        resolve.build(OptionsConfig, {"name": name, "options": options}),
        tmp_path_factory.mktemp("a") / "a",
    )
    path.write_text(to_yaml(config))
    assert resolve.build(OptionsConfig, resolve.read_settings(OptionsConfig, path)) == config
