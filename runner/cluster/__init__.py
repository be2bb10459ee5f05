"""Spread a sweep over the tasks of a Hydra launcher, such as a Slurm job array.

The process that the user started is the *submitter*. It measures nothing, and may have no device.
Each *task* measures some of the points on a node, and writes its own part of the journal, a
*shard*. The submitter and its tasks communicate only through files in the sweep's folder.
"""
