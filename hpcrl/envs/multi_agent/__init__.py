"""Environments with several agents: PettingZoo's (Terry et al. 2021, arXiv:2009.14471), and OpenSpiel's."""

PETTINGZOO, OPENSPIEL = "pettingzoo/", "openspiel/"


def is_multi_agent(env_id: object) -> bool:
    return isinstance(env_id, str) and env_id.startswith((PETTINGZOO, OPENSPIEL))
