"""The exercises, by name. Each module holds the solutions and checks of one subject."""

import importlib

from batchlab.arguments import one_of
from batchlab.course.exercises.checking import Exercise

_SUBJECTS = {
    "padding": "count_padding pad_batch truncate real_share round_up_width",
    "ordering": "buffer_shuffle make_batches",
    "training": "majority_accuracy learning_rate_factor combine_losses count_classes"
    " epoch_accuracy largest_difference per_step_losses",
    "masking": "cut_windows masked_lm_labels",
    "tagging": "first_subword_labels masked_accuracy wrong_sentences matthews",
    "grouping": "bucket_batches budget_batches restart_positions block_mask",
    "sharding": "rank_rows remaining_steps",
    "diagnosing": "mend_labels leaked_rows length_limit stratified_split",
}
NAMES = {name: subject for subject, names in _SUBJECTS.items() for name in names.split()}


def exercise(name: str) -> Exercise:
    """An exercise, with `check`, `hint` and `solution`."""
    subject = NAMES[one_of("The exercise", name, NAMES)]
    exercises = importlib.import_module(f"batchlab.course.exercises.{subject}").EXERCISES
    return next(found for found in exercises if found.name == name)
