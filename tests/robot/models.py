"""What several tests ask of a trained run."""

import json

import numpy as np
import onnxruntime

import hpcrl
from hpcrl.rl.evaluation.commands import evaluate_agents
from hpcrl.robot.export import export


def score(directory, capsys, **settings):
    evaluate_agents([str(directory)], {"run.threads": 1} | settings, app="robot")
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def assert_exports_its_actions(run, scratch):
    export(str(run), str(scratch / "policy.onnx"), {})
    agent, session = hpcrl.load(run), onnxruntime.InferenceSession(scratch / "policy.onnx")
    env = agent.make_env()
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    parts = agent.spaces.split(agent.spaces.encode(seen))
    names = [part.name for part in agent.spaces.parts] if len(parts) > 1 else ["observations"]
    given = dict(zip(names, map(np.ascontiguousarray, parts), strict=True))
    (actions,) = session.run(None, {used.name: given[used.name] for used in session.get_inputs()})
    np.testing.assert_allclose(actions, [agent.act(one) for one in seen], atol=1e-5)
    assert actions.std(0).min() > 1e-3
