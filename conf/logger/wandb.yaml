_target_: lookalike.experiment.wandb_logger.WandbRunLogger
project: lookalike
entity: null
group: null # in a sweep, the name of its folder
offline: false # also chosen when there is no login
log_images: null # null uploads example hits of public benchmarks only; true also your own photos
log_model: false # upload model.ckpt as an artifact
