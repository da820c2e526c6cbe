from importlib import metadata

from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.tools import doctor
from tests import launch


def test_doctor_reports_on_every_rank_once_and_leaves_nothing_behind(tmp_path):
    report = launch.run("hpcrl", "doctor", tmp_path, ranks=2).stdout
    for fact in ("MPI library", "2 on 1 host", "GPUs", "threads", "latency", "bandwidth", "test write"):
        assert fact in report
    assert report.count("Nothing stands in the way") == 1 and not list(tmp_path.iterdir())


def test_doctor_says_what_to_fix(tmp_path):
    report = launch.run("hpcrl", "doctor", tmp_path / "missing", expect=1).stdout
    assert "Fix: the test write failed" in report


def test_doctor_notes_a_wheel_that_shadows_a_clusters_mpi_and_gpus_that_go_unused(tmp_path):
    (tmp_path / "srun").touch(0o755)  # It is only looked for.
    offers = {"PATH": f"{tmp_path}:{launch.PATH}", "CUDA_VISIBLE_DEVICES": "63"}
    report = launch.run("hpcrl", "doctor", tmp_path, env=offers).stdout
    has_wheel = any(package.name == "mpich" for package in metadata.distributions())
    assert ("pip uninstall mpich" in report) == has_wheel and "GPUs that torch cannot use" in report


def test_doctor_finds_a_gpu_that_runs_no_kernel():
    found = doctor.Findings()
    doctor._kernels(Group(), [Hardware("node", 1, ("absent",), gpu_numbers=(63,))], found)
    assert [fault.partition(" (")[0] for fault in found.faults] == ["cuda:63 on node cannot compute"]
    assert doctor._product_problem("cpu") is None
