trainable_stages: 0 # how many of the backbone's last stages learn: 0, a number, or `all`
augment: null # null: only while stages learn, as augmented images cannot come from the cache
learning_rate: 1.0e-3
backbone_learning_rate: 3.0e-4
weight_decay: 1.0e-4
