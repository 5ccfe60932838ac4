# snakemake --profile profiles/slurm
# Set your cluster's account and partitions here, or in a copy of this folder.
executor: slurm
jobs: 50
# Each retry doubles a job's memory and time, and goes on from where the last one stopped.
retries: 2
latency-wait: 60

default-resources:
  slurm_partition: cpu
  # slurm_account: my-lab

set-resources:
  pretrain_encoder:
    slurm_partition: gpu
    gpu: 1 # SimSiam spans as many GPUs of one node as you ask for here.
    nodes: 1
  embed_slides:
    slurm_partition: gpu
  train_fold:
    slurm_partition: gpu
  predict_slides:
    slurm_partition: gpu

# On a cluster without accounting (`sacct`):
# slurm-status-command: squeue
