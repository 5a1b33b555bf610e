"""Rewrites a function's source, so that what capture must see goes through a hook. Start at `conversion`."""
