# What train.py and eval.py share.
output_dir: runs/${now:%Y-%m-%d_%H-%M-%S}
seed: 0
also_test: null # more test sets, as [other/photos, more.csv, holidays:data/holidays]
text_queries: null # `classes`, or a table of captions
text_template: a photo of a {} # for the classes' names
save_rankings: null # write rankings.csv to this depth, or `all`

# Lookalike keeps each job's folder itself, so that Hydra never writes over a finished run.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: .
  job:
    chdir: false
  callbacks:
    sweep_start:
      _target_: lookalike.experiment.launch.SweepStart
