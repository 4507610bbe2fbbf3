# @package _global_
# Submits each job to SLURM, with one task for each GPU. It needs the `slurm` extra.
defaults:
  - /trainer/default@trainer
  - override /hydra/launcher: submitit_slurm
  - _self_

trainer:
  accelerator: gpu
  devices: 8

output_dir: runs/slurm # not named by the time, or a requeued job would start again in a new folder

hydra:
  mode: MULTIRUN
  launcher:
    nodes: ${trainer.num_nodes}
    gpus_per_node: ${trainer.devices}
    tasks_per_node: ${trainer.devices}
    cpus_per_task: 10 # eight loader workers, the training loop and the cache's writer
    mem_per_gpu: 32G
    timeout_min: 1440
    max_num_timeout: 20 # how often a job that runs out of time is queued again
