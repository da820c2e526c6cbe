"""`python -m hpcrl`: the same as the `hpcrl` command."""

from hpcrl.tools.cli import main

main()
