"""Lessons 04 and 05 with BERT-base, cut to 20 steps: `python -m benchmarks.larger_model`."""

import tempfile
from pathlib import Path

from benchmarks.common import use_real_corpora
from tools.execution import evaluate, read_lesson

# Twenty steps reach no score, so the cells tagged "score" are left out. All the others run.
SHORTENED = {
    "04": {
        'reviews["train"], 10_000)': 'reviews["train"], 640)\n'
        'reviews["validation"] = settings.subset(reviews["validation"], 64)'
    },
    "05": {
        "test_size=0.2": "train_size=640, test_size=32",
        "EPOCHS = 3": "EPOCHS = 1",
    },
}
RESULT = (
    "dict(steps=len(losses), first_loss=losses[0], last_loss=losses[-1], reloads=reloaded_agrees)"
)

if __name__ == "__main__":
    use_real_corpora()
    for number, changes in SHORTENED.items():
        notebook = read_lesson(number)
        notebook.cells = [c for c in notebook.cells if "score" not in c.metadata.get("tags", [])]
        for old, new in changes.items():
            (cell,) = (cell for cell in notebook.cells if old in cell.source)
            cell.source = cell.source.replace(old, new)
        with tempfile.TemporaryDirectory() as folder:
            larger = {"BATCHLAB_MODEL": "google-bert/bert-base-cased", "BATCHLAB_SIZE": "quick"}
            print(number, evaluate(notebook, RESULT, Path(folder), larger), flush=True)
