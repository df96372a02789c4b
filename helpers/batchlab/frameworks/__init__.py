"""Thin layers over PyTorch and Keras. A framework is imported when it is first used."""
