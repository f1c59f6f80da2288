"""Messages between the parent process and a trial process."""
