"""How busy and how full each GPU is, as NVIDIA's driver sees it."""

from collections.abc import Mapping

from hpcrl.runtime.comm.hardware import nvml_handle
from hpcrl.runtime.errors import say
from hpcrl.runtime.report.metrics import Metrics


class GpuMonitor:
    """Samples the GPUs that `names` maps from their identities. The figures include other programs' use."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def sample(self, metrics: Metrics) -> None:
        if not self._names:
            return
        import pynvml

        try:
            for identity, name in self._names.items():
                gpu = nvml_handle(identity)
                metrics.record(**{f"{name}/memory_mib": pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**20})
                metrics.average(**{f"{name}/busy": pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100})
        except pynvml.NVMLError as error:  # As on a MIG slice.
            say(f"warning: the load of {', '.join(self._names.values())} is not logged: {error}.")
            self._names = {}
