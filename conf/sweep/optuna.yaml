# @package _global_
# Searches HDSH's settings for the best val/map. Needs the extra: pip install hydra-optuna-sweeper
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0 # a failed trial is marked, and the study goes on
    sampler:
      seed: 0
    params:
      model.learning_rate: tag(log, interval(1e-4, 1e-2))
      model.threshold: tag(log, interval(1e-3, 1e-1))
