"""Seconds of a sum and of a message between two ranks, by their bytes, for gomoku_projection.

mpiexec -n 2 python -m tests.benchmarks.transfers BYTES [BYTES ...]

They wait as a role does, so the naps between polls count.
"""

import json
import sys
import time

import numpy as np

from hpcrl.runtime.comm.connection import connect
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.world import Pause

REPEATS = 300


def seconds_of(world, steps):
    finish(world.barrier())
    began = time.perf_counter()
    for _ in range(REPEATS):
        finish(steps())
    return (time.perf_counter() - began) / REPEATS


def there_and_back(world, transport, array):
    if world.rank == 0:
        transport.send(1, array)
    while not list(transport.arrivals()):
        yield Pause.TRANSFER
    if world.rank == 1:
        transport.send(0, array)


def main(sizes):
    world, results = connect(), {}
    for size in sizes:
        array, transport = np.zeros(int(size) // 4, np.float32), Transport(world)
        message = seconds_of(world, lambda: there_and_back(world, transport, array)) / 2  # noqa: B023
        transport.close()
        results[size] = {"sum": seconds_of(world, lambda: world.sum(array)), "message": message}  # noqa: B023
    if world.rank == 0:
        print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
