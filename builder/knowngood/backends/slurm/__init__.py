"""Each test as a Slurm job. The login node provides subjects and keeps records; the job finds its GPUs.

It calls Slurm's commands itself, because submitit needs accounting to notice a job that was cancelled.
"""
