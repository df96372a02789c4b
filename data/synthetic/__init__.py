"""The wording of the sample: one module a corpus."""
