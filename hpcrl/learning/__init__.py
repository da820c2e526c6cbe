"""The former name of `hpcrl.nn`, kept for the helper that was stored with the format 1 test runs."""
