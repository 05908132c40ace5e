"""Running a command on many files: finding inputs, naming outputs, and doing the jobs."""
