"""A run's results depend on its settings and its seed: not on the mode, the ranks, or a resume."""

import pytest

from tests.ncnes.runs import last_states, launch_training, outcome, train

# Two blocks of weights, so that ranks divide the update, and everything else that has a state.
SMALL = (
    "env.id=tests.ncnes.tasks:Interrupted-v0",
    "env.max_steps=40",
    "policy.hidden=[128,128]",
    "policy.normalise_observations=true",
    "evolution.processes=3",
    "evolution.samples=4",
    "evolution.repeats=2",
    "evolution.grow_repeats=true",
    "test.episodes=3",
    "run.steps=1200",
)
PONG = (
    "env.id=ALE/Pong-v5",
    "env.max_steps=70",
    "policy.reference_batch=4",
    "evolution.processes=2",
    "evolution.samples=2",
    "test.episodes=1",
    "run.updates=1",
)
OTHER_LAYOUTS = ("serial", 2), ("serial", 4), ("population", 4), ("individual", 2)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ncnes")
    train(directory, *SMALL, "parallel.mode=serial", "parallel.batch=1")
    assert last_states(directory)[0]["generation"] > 3
    return outcome(directory)


@pytest.mark.parametrize("mode", ["population", "individual"])
def test_every_mode_agrees_in_one_process(expected, tmp_path, mode):
    train(tmp_path, *SMALL, f"parallel.mode={mode}")
    assert outcome(tmp_path) == expected


@pytest.mark.parametrize(
    ("mode", "ranks"),
    [
        ("population", 2),
        ("individual", 4),
        *(pytest.param(*pair, marks=pytest.mark.slow) for pair in OTHER_LAYOUTS),
    ],
)
def test_every_mode_and_number_of_ranks_agrees(expected, tmp_path, mode, ranks):
    nodes = {"MPIR_CVAR_NUM_CLIQUES": "2"} if ranks == 4 else {}  # MPICH then acts as if on two nodes.
    words = *SMALL, f"parallel.mode={mode}", "parallel.shared_up_to=3"
    launch_training(tmp_path, *words, ranks=ranks, env=nodes)
    assert outcome(tmp_path) == expected


def test_another_seed_differs(expected, tmp_path):
    train(tmp_path, *SMALL, "run.seed=1")
    assert outcome(tmp_path)["mean"] != expected["mean"]


def test_resumes_in_the_middle_of_generations_agree(expected, tmp_path):
    for _ in range(2):  # The second is a resume in one process, whose checkpoint holds messages.
        launch_training(tmp_path, *SMALL, "parallel.batch=1", env={"SIGNAL_AT_STEP": "300"}, expect=75)
    assert last_states(tmp_path)[0]["generation"] > 0
    launch_training(tmp_path, *SMALL, ranks=2)
    assert outcome(tmp_path) == expected


@pytest.mark.slow
def test_atari_agrees_on_one_and_two_ranks(tmp_path):
    pytest.importorskip("ale_py")
    train(tmp_path / "1", *PONG)
    result = launch_training(tmp_path / "2", *PONG, ranks=2)
    assert result.stderr.splitlines()[-1].startswith("Try it")  # And no report of ale-py's on leaks.
    assert outcome(tmp_path / "1") == outcome(tmp_path / "2")
