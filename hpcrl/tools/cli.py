"""The command line of `python -m hpcrl`."""

import argparse
from typing import NoReturn

from hpcrl.runtime.entry import run_and_exit


def main() -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="python -m hpcrl",
        description="Look at runs and at the machine. To train, see python -m hpcrl.gomoku --help.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    status = commands.add_parser("status", help="show how a run stands")
    status.add_argument("run", metavar="RUN", help="a run directory")
    status.add_argument("--json", action="store_true", help="print one JSON object")
    doctor = commands.add_parser("doctor", help="check MPI, GPUs and the disk, alone or under a launcher")
    doctor.add_argument("directory", nargs="?", default=".", help="where to try a write (default: here)")
    arguments = parser.parse_args()

    def command() -> int:
        if arguments.command == "status":
            from hpcrl.tools.status import print_status

            return print_status(arguments.run, as_json=arguments.json)
        from hpcrl.tools.doctor import examine

        return examine(arguments.directory)

    run_and_exit(command)
