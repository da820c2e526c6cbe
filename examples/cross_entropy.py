"""A whole application: the cross-entropy method with a linear policy.

[mpiexec -n N] python -m examples.cross_entropy [eval RUN] [FILE.yaml ...] [key=value ...]
"""

from dataclasses import dataclass

import numpy as np

from hpcrl import rl
from hpcrl.runtime.application import Application, RoleKind
from hpcrl.runtime.entry import main
from hpcrl.runtime.settings import Config, RunSettings, setting
from hpcrl.runtime.world import IDLE


class Settings(Config):
    run: RunSettings = RunSettings(dir="runs/cross_entropy", steps=100_000, log_seconds=1)
    env: rl.EnvSettings = rl.EnvSettings()
    eval: rl.EvalSettings = rl.EvalSettings(episodes=10, every_steps=10_000)
    population: int = setting(32, "Episodes in a generation.", ge=2)
    elites: int = setting(8, "How many of the best the next generation is fitted to.", ge=1)


@dataclass(frozen=True)
class Gaussian:  # Over the policy's weights [inputs, outputs].
    mean: np.ndarray
    deviation: np.ndarray


@dataclass(frozen=True)
class Trial:
    weights: np.ndarray
    score: float
    steps: int


def linear_policy(weights):
    return rl.FunctionPolicy(lambda observations: observations @ weights["mean"])


def untrained_model(config):
    spaces = rl.env_list(config.env).spaces
    zeros = np.zeros((*spaces.input_shape, spaces.outputs))
    return {"weights": vars(Gaussian(zeros, zeros + 1)), "spaces": spaces.tree()}


class Learner:
    def __init__(self, job, config):
        self.job, self.config = job, config
        self.model = job.saved()[0]["model"] if job.saved() else untrained_model(config)

    def run(self):
        job, trials = self.job, []
        evaluations = rl.EvalRequests(job, self.config.eval, lambda: self.model["weights"])
        job.publish(Gaussian(**self.model["weights"]), to=["actor"])
        while not job.stopping:
            if not (trial := next(job.received(Trial), None)):
                yield IDLE
                continue
            trials.append(trial)
            job.advance(steps=trial.steps)
            job.metrics.average(episode_return=trial.score)
            if len(trials) == self.config.population:
                trials.sort(key=lambda trial: -trial.score)
                elites = np.array([trial.weights for trial in trials[: self.config.elites]])
                trials.clear()
                self.model["weights"] = vars(Gaussian(elites.mean(0), elites.std(0) + 0.05))
                job.publish(Gaussian(**self.model["weights"]), to=["actor"])
                job.advance(updates=1)
                yield from evaluations.send_if_due()
            yield
        evaluations.send_last()

    def state(self):
        return {"model": self.model}


class Actor:
    def __init__(self, job, config):
        self.job, self.max_steps, self.envs = job, config.eval.max_steps, rl.env_list(config.env)

    def run(self):
        job, rng, search = self.job, self.job.random_stream(), None
        while not job.stopping:
            search = job.newest(Gaussian) or search
            if not search or not job.has_room(Trial, "learner"):
                yield IDLE
                continue
            weights = rng.normal(search.mean, search.deviation)
            policy, seeds = linear_policy({"mean": weights}), [int(rng.integers(2**31))]
            (episode,) = yield from rl.run_episodes(policy, self.envs, seeds, self.max_steps)
            job.send(Trial(weights, episode.total_reward, episode.steps), "learner")

    def state(self):
        return {}

    def close(self):
        self.envs.close()


def evaluator(job, config):
    return rl.Evaluator.of_policy(job, config, untrained_model(config), linear_policy)


def load(saved, task):
    return rl.Agent.of_model(saved, linear_policy)


APP = Application(
    name="cross_entropy",
    summary="The cross-entropy method, as an example of an application.",
    config=Settings,
    roles=(
        RoleKind("learner", f"{__name__}:Learner"),
        RoleKind("evaluator", f"{__name__}:evaluator", observer=True),
        RoleKind("actor", f"{__name__}:Actor", background=True),
    ),
    plan=lambda config, ranks: {"learner": [0], "evaluator": [0], "actor": range(len(ranks))},
    commands=(rl.eval_command(Settings),),
    agent=f"{__name__}:load",
    shown={"episode_return": "return", "eval/score": "score"},
)

if __name__ == "__main__":
    main("__main__:APP")
