"""From a block to running code: capture, passes and back ends. Everything here is internal."""
