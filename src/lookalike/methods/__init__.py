"""The methods, as LightningModules. Each builds, fits and holds an encoder."""
