"""The methods, as LightningModules. Each says what its paper says: its heads, its statistics and its loss."""
