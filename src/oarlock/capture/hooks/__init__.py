"""What rewritten source calls while it runs. Start at `tracer`."""
