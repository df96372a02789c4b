"""Every speed target beside its peer: `python -m benchmarks [GROUP ...]`."""

import importlib
import sys

from benchmarks.common import settings, use_real_corpora

GROUPS = ("loading", "planning", "torch_training", "keras_training")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"Unknown group {unknown.pop()}. Use any of: {', '.join(GROUPS)}.")
    use_real_corpora()
    print(f"device: {settings().device}; ratios are median (lowest to highest) over the rounds")
    for group in sys.argv[1:] or GROUPS:
        importlib.import_module(f"benchmarks.{group}").run()
