"""One HTML page that links the user's source, the IR after each pass, and the kernels with their times."""
