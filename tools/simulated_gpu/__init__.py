"""A GPU simulated on the CPU. docs/contributing.md says what it can and cannot show."""
