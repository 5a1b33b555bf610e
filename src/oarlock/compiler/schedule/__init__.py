"""The form between the IR and machine code: steps that read and write buffers, in the order in which they run."""
