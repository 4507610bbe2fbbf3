defaults:
  - _run
  - _self_
  - data: demo
  - trainer: default
  - logger: csv
  - rerank: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: ???
model: # null keeps what the checkpoint was trained with
  scoring: null # HDSH's
  threshold: null
  num_bits: null # one of the lengths of model.nested
  dim: null
backbone: # likewise
  image_size: null
  resize: null
  crop_share: null
  scales: null

hydra:
  help:
    template: |
      Score a checkpoint on any data. `lookalike eval` is the same program.

        python eval.py checkpoint=runs/b/model.ckpt data=holidays data.path=holidays/ output_dir=runs/c
        python eval.py checkpoint=runs/b/model.ckpt data=folder data.path=photos/ rerank=qam save_rankings=100
        python eval.py -m checkpoint=runs/a/model.ckpt data=manifest data.path=photos.csv model.scoring=adaptive,product,hash

      `data`, `trainer`, `logger` and `rerank` have the choices that `python train.py --help` lists.

      Add `--cfg job` to any command to list its keys, which are set as key=value.
