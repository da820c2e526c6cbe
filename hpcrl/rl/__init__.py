"""Components that the applications share: policies, episodes, evaluation and replay.

The names below are public, as `hpcrl.rl.NAME`. Each is imported on first use, so that a rank loads only
what its roles need.
"""

import pkgutil
from typing import Any

_PUBLIC = {
    "Agent": "hpcrl.rl.policy",
    "FunctionPolicy": "hpcrl.rl.policy",
    "env_list": "hpcrl.rl.episodes",
    "run_episodes": "hpcrl.rl.episodes",
    "EvalRequests": "hpcrl.rl.evaluation.evaluator",
    "Evaluator": "hpcrl.rl.evaluation.evaluator",
    "EnvSettings": "hpcrl.rl.settings",
    "EvalSettings": "hpcrl.rl.settings",
    "eval_command": "hpcrl.rl.settings",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"hpcrl.rl has no {name}")
    return pkgutil.resolve_name(f"{_PUBLIC[name]}:{name}")
