"""LightningModules. Each fits an encoder."""
