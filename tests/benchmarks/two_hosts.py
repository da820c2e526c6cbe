"""A Gomoku run across two hosts, made of network namespaces and a veth pair. Needs root and MPICH.

python -m tests.benchmarks.two_hosts
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from hpcrl.runtime.store.rundir import RunDirectory
from hpcrl.tools.status import status
from tests import launch

HOSTS = {"10.77.0.1": f"hpcrl{os.getpid()}a", "10.77.0.2": f"hpcrl{os.getpid()}b"}
FIRST, SECOND = HOSTS.values()
# Stands where ssh would. The second host shares our kernel, and so our name, unless it is given its own.
ENTER = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
[ "$1" = 10.77.0.1 ] && host={FIRST} || host={SECOND}
shift
exec ip netns exec $host env SLURMD_NODENAME=$host sh -c "$*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


def train(scratch):
    (scratch / "enter").write_text(ENTER)
    (scratch / "enter").chmod(0o755)
    prefix = [
        "ip",
        "netns",
        "exec",
        FIRST,
        launch.MPIEXEC,
        "-launcher",
        "ssh",
        "-launcher-exec",
        scratch / "enter",
    ]
    prefix += ["-localhost", "10.77.0.1", "-hosts", ",".join(HOSTS), "-n", "4"]
    options = {
        "prefix": prefix,
        "env": {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"},
    }  # No short cut by memory.
    print(launch.run("hpcrl", "doctor", scratch, **options).stdout)
    before = bytes_on_the_wire()
    launch.run(
        "hpcrl.gomoku", "tests/gomoku/tiny.yaml", f"run.dir={scratch / 'run'}", "trainer.ranks=2", **options
    )
    report, hosts = status(scratch / "run"), RunDirectory(scratch / "run").attempts()[0]["hosts"]
    carried = bytes_on_the_wire() - before
    assert report["state"] == "finished" and len(set(hosts)) == 2 and carried > 10_000 * report["updates"]
    print(
        f"{report['steps']} moves and {report['updates']} updates on {hosts}; "
        f"{carried:,} bytes crossed the link"
    )


def bytes_on_the_wire():
    counts = json.loads(ip(f"-n {FIRST} -json -s link show wire"))[0]["stats64"]
    return counts["rx"]["bytes"] + counts["tx"]["bytes"]


if __name__ == "__main__":
    try:
        for host in HOSTS.values():
            ip(f"netns add {host}")
        ip(f"link add wire netns {FIRST} type veth peer name wire netns {SECOND}")
        for address, host in HOSTS.items():
            for command in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {host} {command}")
        with tempfile.TemporaryDirectory() as directory:
            train(Path(directory))
    finally:
        for host in HOSTS.values():
            subprocess.run(["ip", "netns", "delete", host], check=False)
