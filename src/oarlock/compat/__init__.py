"""Running Paddle code: the import alias, and the private Paddle names that real scripts use."""
