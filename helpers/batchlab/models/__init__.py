"""All that the package knows of particular models."""
