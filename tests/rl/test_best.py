from types import SimpleNamespace

import pytest

from hpcrl.rl.evaluation.best import BestModel


def job_with(saved_best=None):
    written = []
    states = [{"best": saved_best}] if saved_best else []
    return SimpleNamespace(index=0, resumed=False, saved=lambda: states, save_best=written.append), written


@pytest.mark.parametrize(("replace_ties", "kept"), [(False, [0, 1, 3]), (True, [0, 1, 3, 4])])
def test_only_a_better_model_is_written(replace_ties, kept):
    job, written = job_with()
    best = BestModel(job, {"score": None}, replace_ties=replace_ties)
    for number, score in enumerate([None, -5.0, -6.0, 2.0, 2.0, None]):
        best.offer({"number": number}, score)
    assert [model["number"] for model in written] == kept


@pytest.mark.parametrize(("conditions", "replaced"), [("easy", False), ("hard", True)])
def test_a_score_from_other_conditions_protects_nothing(conditions, replaced):
    job, _ = job_with({"score": 9.0, "conditions": "easy"})
    assert BestModel(job, {}, conditions=conditions).offer({}, 1.0) == replaced
