"""What compiling has produced, kept on disk for later processes."""
