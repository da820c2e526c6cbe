"""`python -m hpcrl`: the commands that work on any run."""

from hpcrl.tools.cli import main

main()
