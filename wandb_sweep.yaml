# For W&B's own sweep agent: `wandb sweep wandb_sweep.yaml`, then the `wandb agent` command that it prints.
program: train.py
method: bayes
metric:
  name: val/map
  goal: maximize
parameters:
  model.num_bits:
    values: [32, 64, 128]
  model.learning_rate:
    distribution: log_uniform_values
    min: 1.0e-4
    max: 1.0e-2
command: # add your data=... and data.path=... here
  - ${env}
  - python
  - ${program}
  - logger=wandb
  - output_dir=runs/agent/${oc.env:WANDB_RUN_ID}
  - ${args_no_hyphens}
