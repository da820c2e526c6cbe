import pytest

from hpcrl.runtime import memory
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import Needs

GIB = 2**30


@pytest.mark.parametrize(
    ("line", "top", "name", "unlimited"),
    [("0::/{}", "", "memory.max", "max"), ("7:cpu,memory:/{}", "memory", "memory.limit_in_bytes", "")],
    ids=["version 2", "version 1"],
)
def test_a_limit_above_the_tasks_own_cgroup_is_found(tmp_path, line, top, name, unlimited):
    task = "system.slice/slurmstepd.scope/job_7/step_0/user/task_0"
    job = tmp_path / top / "system.slice/slurmstepd.scope/job_7"
    (tmp_path / top / task).mkdir(parents=True)
    (tmp_path / top / task / name).write_text(f"{unlimited}\n")
    (job / name).write_text(f"{4 * GIB}\n")
    assert memory.cgroup_limits("3:cpuset:/\n" + line.format(task), tmp_path) == {job: 4 * GIB}


def test_needs_add_up_only_under_a_limit_that_ranks_share():
    def rank(task, node="a"):
        return Needs({node: 10 * GIB, task: 4 * GIB}, own={"the replay": 3 * GIB}, shared={"the data": GIB})

    memory.require_memory_together([rank("1"), rank("2"), rank("3"), rank("4", node="b")])
    with pytest.raises(UsageError, match=r"the 4 ranks .* 13\.0 GiB .* 10\.0 GiB\. 12\.0 GiB .* the replay"):
        memory.require_memory_together([rank("1"), rank("2"), rank("3"), rank("4")])
    with pytest.raises(UsageError, match=r"the 2 ranks .* 7\.0 GiB .* 4\.0 GiB"):
        memory.require_memory_together([rank("job"), rank("job")])
