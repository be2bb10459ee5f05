"""Spread a sweep over the tasks of a Hydra launcher, such as a Slurm job array."""
