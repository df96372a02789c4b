"""The scripts behind docs/performance.md. Run each with `python -m`."""
