"""Running a job, from the command line to the exit status."""
