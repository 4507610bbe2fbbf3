defaults:
  - _run
  - _self_
  - data: demo
  - backbone: dinov2_small
  - model: hdsh
  - optimizer: adamw
  - scheduler: cosine
  - augmentation: null # a light one while all stages learn
  - trainer: default
  - callbacks: default
  - logger: csv
  - rerank: null
  - experiment: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A stopped run goes on by itself. `true` also lets trainer.* change, as for more epochs;
# a path names another run's last.ckpt to go on from.
resume: false
save_model: true # false writes no model.ckpt, for runs that are only wanted for their figures

hydra:
  help:
    template: |
      Train a model, score it and write its report. `lookalike train` is the same program.

        python train.py model=hdsh backbone=resnet18 model.num_bits=64 data=manifest data.path=photos.csv output_dir=runs/a
        python train.py model=spoc data=folder data.path=photos/ output_dir=runs/b
        python train.py -m model.num_bits=16,32,64 backbone=resnet18,resnet50 logger=wandb output_dir=runs/sweep
        python train.py trainer=ddp trainer.devices=4 model.trainable_stages=all data=folder data.path=photos/

      Choices, as group=choice:

      $APP_CONFIG_GROUPS
      Add `--cfg job` to any command to list its keys, which are set as key=value.
