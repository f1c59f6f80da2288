"""Planning, running, resuming and tuning of experiments, in the parent process."""
