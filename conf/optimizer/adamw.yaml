# The rates are model.learning_rate and its kin.
_target_: torch.optim.AdamW
