"""Compiled solvers that declare several agents."""

from pathlib import Path

import numpy as np
import pytest

import hpcrl
from hpcrl.actor_critic.multi_agent.policies import Inputs
from hpcrl.actor_critic.multi_agent.simulators import split_fragment
from hpcrl.envs.spaces import Spaces
from tests import launch
from tests.multi_agent.relay import Relay
from tests.simulators.programs import Mpi

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["chooses"]])
def test_a_policy_from_eight_actuators_serves_twenty(mode, tmp_path):
    mpi, run = Mpi(), tmp_path / "run"
    program = mpi.build_c(HERE / "actuators.c", tmp_path)
    words = "env.id=solver", "env.ranks=2", f"run.dir={run}", "actor.total_games=8", "run.steps=3000"
    mpi.job("actor_critic", *words, solver=[2, program, 8, *mode])
    score = launch.last_json(mpi.job("actor_critic", "eval", run, solver=[2, program, 20, *mode]))["score"]
    assert -0.1 < score <= 0  # Answering 0 has -1.3, or -2 with choices.
    assert hpcrl.load(run).act(np.ones(1), agent="agent_3") == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_a_fortran_solvers_score_is_the_mean_of_its_agents(tmp_path):
    mpi = Mpi()
    program = mpi.build_plain_fortran(HERE / "actuators.f90", tmp_path)
    mpi.job("actor_critic", "env.id=solver", f"run.dir={tmp_path}/run", "run.steps=200", solver=[1, program])
    scores = [row["eval/score"] for row in launch.metrics(tmp_path / "run") if "eval/score" in row]
    assert scores[-1] == pytest.approx(3.0005, abs=0.0006)


def test_each_agent_gets_its_own_steps_and_all_get_a_failures_penalty():
    inputs = Inputs(Spaces(Relay().observation_space("a"), Relay().action_space("a")), [0, 1], False, 0)
    numbers = np.array([[[1, 2]], [[3, 4]]], np.float32)
    fragment = dict.fromkeys(("terminated", "truncated", "ages", "versions"), np.zeros((2, 1)))
    fragment |= {"observations": numbers, "next_observations": numbers + 10, "log_probs": -numbers}
    fragment |= {"actions": numbers[..., None], "agent_rewards": np.array([[[0.1, 0.6]], [[0, 0]]])}
    second = split_fragment(inputs, fragment | {"rewards": np.array([[0.35], [-9]], np.float32)})[1]
    assert second["observations"].tolist() == second["actions"].tolist() == [[[2]], [[4]]]
    assert second["next_observations"].tolist() == [[[12]], [[14]]] and second["log_probs"].tolist() == [
        [-2],
        [-4],
    ]
    np.testing.assert_allclose(second["rewards"], [[0.6], [-9]])
