"""The trial process: the fork server and the handlers of its requests."""
