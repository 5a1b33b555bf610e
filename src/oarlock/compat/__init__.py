"""Running Paddle code: the import alias, Paddle's layout of modules, and the private names that real scripts use."""
