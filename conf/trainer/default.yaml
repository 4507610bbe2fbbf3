# Any other argument of Lightning's Trainer can be set too, as trainer.NAME=VALUE.
# So can trainer.compile=true, for torch.compile, and trainer.timeout_minutes, for which processes wait for each other.
accelerator: auto
devices: 1
num_nodes: 1
max_epochs: auto # 10, or 2 to 4 where stages learn without augmentation
precision: null # 32, bf16-mixed or 16-mixed; null runs the backbone in bfloat16 where the device has it
sync_batchnorm: false
num_sanity_val_steps: 0
