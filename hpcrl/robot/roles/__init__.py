"""The roles of a training job. Each method has a trainer and collectors, and both have one evaluator."""

from hpcrl.robot.config import RobotConfig
from hpcrl.runtime.application import Role
from hpcrl.runtime.job import Job


def trainer(job: Job, config: RobotConfig) -> Role:
    from hpcrl.robot.roles import ppo, sac_trainer

    return (ppo.trainer if config.algorithm.name == "ppo" else sac_trainer.Trainer)(job, config)


def collector(job: Job, config: RobotConfig) -> Role:
    from hpcrl.robot.roles import ppo, sac_collector

    return (ppo.collector if config.algorithm.name == "ppo" else sac_collector.Collector)(job, config)
