"""What a model needs of a batch: read from its config, or measured by running it."""
