trainable_stages: 0 # how many of the backbone's last stages learn: 0, a number, or `all`
augment: null # null: only while stages learn, as augmented images cannot come from the cache
learning_rate: 1.0e-3
backbone_learning_rate: null # null: 2% of the learning weights' size with batch norm, 0.3% without
weight_decay: 1.0e-4
