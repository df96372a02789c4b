"""A learner's own files, in and out."""
