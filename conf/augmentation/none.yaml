_target_: torch.nn.Identity
