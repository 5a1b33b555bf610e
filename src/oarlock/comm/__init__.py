"""What carries tensors between processes: the MPI job, its launcher, and collectives as primitives.

A set of ranks is a tuple of their numbers in the job. Paddle's API on top of this is `oarlock.distributed`.
"""

_reports_its_effects = True
