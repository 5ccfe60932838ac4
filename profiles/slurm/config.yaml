# snakemake --profile profiles/slurm
# Set your cluster's account and partitions here, or in a copy of this folder.
executor: slurm
jobs: 50
# Each retry doubles a job's memory and time, up to 12 hours, and goes on where the last one stopped.
retries: 2
keep-going: true
latency-wait: 60

default-resources:
  slurm_partition: cpu
  # slurm_account: my-lab

set-resources:
  pretrain_encoder:
    slurm_partition: gpu
    gpu: 1 # SimSiam spans as many GPUs of one node as you ask for here.
    nodes: 1
  embed_slides: # fit_screen follows it.
    slurm_partition: gpu
  train_fold:
    slurm_partition: gpu
  predict_slides:
    slurm_partition: gpu

# Where GPUs are asked for by `gres`, give each of those four rules `gres: gpu:1`, and no `gpu`.
# On a cluster without accounting (`sacct`):
# slurm-status-command: squeue
