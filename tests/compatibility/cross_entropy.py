"""A whole application: the cross-entropy method with a linear policy, for tasks with discrete actions.

[mpiexec -n N] python -m examples.cross_entropy [FILE.yaml ...] [key=value ...]
"""

from dataclasses import dataclass

import numpy as np

from hpcrl.envs.construction import make_env
from hpcrl.runtime.application import Application, RoleKind
from hpcrl.runtime.entry import main
from hpcrl.runtime.settings import Config, RunSettings, setting
from hpcrl.runtime.world import IDLE


class Settings(Config):
    run: RunSettings = RunSettings(dir="runs/cross_entropy", steps=100_000, log_seconds=1)
    task: str = setting("CartPole-v1", "A gymnasium id.", fixed=True)
    population: int = setting(32, "Episodes in a generation.", ge=2)
    elite: float = setting(0.25, "The share of them that the next generation is fitted to.", gt=0, le=1)


@dataclass(frozen=True)
class Gaussian:  # Over the policy's weights [actions, inputs].
    mean: np.ndarray
    deviation: np.ndarray


@dataclass(frozen=True)
class Trial:
    weights: np.ndarray
    score: float
    steps: int


class Learner:
    def __init__(self, job, config):
        self.job, self.config, env = job, config, make_env(config.task)
        zeros = np.zeros((env.action_space.n, *env.observation_space.shape))
        self.search = Gaussian(**job.saved()[0]["model"]) if job.saved() else Gaussian(zeros, zeros + 1)

    def run(self):
        job, trials = self.job, []
        job.publish(self.search, to=["player"])
        while not job.stopping:
            if not (trial := next(job.received(Trial), None)):
                yield IDLE
                continue
            trials.append(trial)
            job.advance(steps=trial.steps)
            job.metrics.average(episode_return=trial.score)
            if len(trials) == self.config.population:
                trials.sort(key=lambda trial: -trial.score)
                elite = np.array([t.weights for t in trials[: max(1, int(self.config.elite * len(trials)))]])
                self.search, trials = Gaussian(elite.mean(0), elite.std(0) + 0.05), []
                job.publish(self.search, to=["player"])
                job.advance(updates=1)
            yield

    def state(self):
        return {"model": vars(self.search)}


class Player:
    def __init__(self, job, config):
        self.job, self.env = job, make_env(config.task)

    def run(self):
        job, rng, search = self.job, self.job.random_stream(), None
        while not job.stopping:
            search = job.newest(Gaussian) or search
            if not search or not job.has_room(Trial, "learner"):
                yield IDLE
                continue
            weights, score, steps, over = rng.normal(search.mean, search.deviation), 0.0, 0, False
            observation, _ = self.env.reset(seed=int(rng.integers(2**31)))
            while not over:
                observation, reward, ended, cut, _ = self.env.step(int(np.argmax(weights @ observation)))
                score, steps, over = score + float(reward), steps + 1, ended or cut
            job.send(Trial(weights, score, steps), "learner")
            yield

    def state(self):
        return {}


APP = Application(
    name="cross_entropy",
    summary="The cross-entropy method, as an example of an application.",
    config=Settings,
    roles=(RoleKind("learner", f"{__name__}:Learner"), RoleKind("player", f"{__name__}:Player", filler=True)),
    plan=lambda config, ranks: {"learner": [0], "player": range(len(ranks))},
    shown={"episode_return": "return"},
)

if __name__ == "__main__":
    main("__main__:APP")
