"""The faults in which tokens a model is taught to write."""

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.measuring import Figures, Measured, moved, occurrences, per_example, share
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.sequences import ShiftedView, decoder_side, trained_on
from batchlab.batch.view import View
from batchlab.tasks import IGNORED

UNTAUGHT_SHARE = 0.05


def _untaught(view: View, _: Expectations) -> Figures:
    if view.token_labels is not None:
        untaught = per_example(view, view.scored) == 0
    elif (
        view.task.has_decoder_labels or (view.task.label == "class" and view.task.per_example)
    ) and "labels" in view.arrays:
        labels = np.atleast_1d(view.arrays["labels"])
        untaught = (labels.reshape(len(labels), -1) == IGNORED).all(axis=1)
    else:
        return None
    return untaught, untaught.all(), view.task.masks_tokens


def _no_targets(
    _: Reading, examples: np.ndarray, batches: np.ndarray, by_chance: np.ndarray
) -> str | None:
    # A masked LM draws its targets, and leaves a short row without one now and then.
    if batches.mean() > (0.1 if by_chance.all() else 0):
        return f"{share(batches, 'batches')} have no target, so their loss is NaN or 0."
    if not by_chance.all() and examples.mean() > UNTAUGHT_SHARE:
        return f"{share(examples)} ({examples.mean():.0%}) have no target."
    return None


def _endings(view: View, expected: Expectations) -> Figures:
    side = view if view.task.next_token else decoder_side(view)
    if side is None or side.token_labels is None:
        return None
    taught = per_example(side, side.scored) > 0
    stops = per_example(side, np.isin(side.targets, expected.ends)) > 0
    # A token that only opens the example is no end, though it may have the same id.
    present = per_example(side, np.isin(side.ids, expected.ends) & ~side.starts) > 0
    return side.lengths[taught], present[taught], stops[taught]


def _stop_token_untrained(
    reading: Reading, lengths: np.ndarray, present: np.ndarray, stops: np.ndarray
) -> str | None:
    expected = reading.expected
    if not expected.ends:
        reading.skip("stop-token-untrained, as the tokenizer has no end token")
    if not (expected.ends and len(lengths)):
        return None
    names = " or ".join(sorted(map(expected.name, expected.ends)))
    if present.any() and not stops.any():
        return f"{names} occurs in {share(present)}, and is never a target."
    # The longest rows may have been cut, or be windows of running text.
    whole = lengths < lengths.max()
    if whole.sum() >= min(2, len(whole) / 2) and whole.mean() > 0.05 and stops[whole].mean() < 0.5:
        return f"{share(~stops[whole], 'uncut examples')} do not have {names} as a target."
    return None


def _prompt_targets(view: View, expected: Expectations) -> Figures:
    if not view.task.next_token or view.token_labels is None:
        return None
    if (chat := expected.chat) is None:
        return [np.empty(0, bool)] if getattr(expected.tokenizer, "chat_template", None) else None
    headers, ends = occurrences(view.ids, chat.header), np.isin(view.ids, expected.ends)
    in_header = np.any([moved(headers, step) for step in range(len(chat.header))], axis=0)

    def latest(cells: np.ndarray) -> np.ndarray:
        return np.maximum.accumulate(np.where(cells, np.arange(cells.shape[1]), -1), axis=1)

    answering = latest(in_header) > latest((ends & ~in_header) | view.starts)
    # Some pipelines also train on the newline after a turn, which does no harm.
    prompt = ~(answering | ends | moved(ends, 1))
    is_chat = per_example(view, headers) > 0
    return [(per_example(view, prompt & trained_on(view)) > 1)[is_chat]]


def _prompt_in_loss(reading: Reading, chats: np.ndarray) -> str | None:
    if reading.expected.chat is None:
        reading.skip("prompt-in-loss, as the turns of this chat template cannot be found")
    if chats.sum() <= 0.02 * len(chats):
        return None
    return f"In {share(chats, 'conversations')}, a user's or the system's turn is a target."


def _shifts(view: View, _: Expectations) -> Figures:
    """Whether the pipeline has shifted the labels against what the decoder reads."""
    if view.task.next_token and view.labelled.any():
        same = (view.arrays["labels"] == view.ids)[view.labelled].mean() > 0.75
        return [True, False] if isinstance(view, ShiftedView) else [False, False] if same else None
    decoder, read = decoder_side(view), view.arrays.get("decoder_input_ids")
    if decoder and read is not None and read.shape == decoder.ids.shape and decoder.scored.any():
        return (read == decoder.ids)[decoder.scored].mean() < 0.75, True
    return None


def _shifted_labels(reading: Reading, shifted: np.ndarray, two_sided: np.ndarray) -> str | None:
    traits, is_shifted = reading.expected.traits, shifted.mean() > 0.5
    if two_sided.all():
        return None if is_shifted else "decoder_input_ids equal the labels, which it can then copy."
    in_keras = traits is None if reading.model is not None else reading.first.framework != "torch"
    if in_keras:
        evidence = "The labels equal the ids, and Keras shifts nothing: the model learns to copy."
        return None if is_shifted else evidence
    if traits and traits.core is None:
        reading.skip("shifted-labels, as a model of your own may or may not shift them")
        return None
    evidence = "Each label is the next token already, and a transformers model shifts them again."
    return evidence if is_shifted else None


TARGET_FAULTS = [
    Fault(
        "no-targets",
        "17",
        Measured(_untaught, _no_targets),
        "Look at the labels with show_batch. Raise a max_length that cuts the answers off, or find "
        "the assistant's turns with encode_chats where the template's own mask is all zeros.",
        "Look at the weights with show_batch, and raise a sequence_length that cuts answers off.",
    ),
    Fault(
        "stop-token-untrained",
        "16",
        Measured(_endings, _stop_token_untrained),
        "End each example with the end token. If it also pads, make the labels before padding and "
        "use DataCollatorForSeq2Seq: DataCollatorForLanguageModeling masks every pad id.",
        "End each example with the end token, and take the weights from the mask, not the ids.",
    ),
    Fault(
        "prompt-in-loss",
        "17",
        Measured(_prompt_targets, _prompt_in_loss),
        "To train on the answers alone, use encode_chats, or assistant_only_loss=True in TRL.",
        "To train on the answers alone, give every other token a weight of 0.",
        severity="warning",
    ),
    Fault(
        "shifted-labels",
        "16",
        Measured(_shifts, _shifted_labels),
        "Give a decoder labels that equal its ids. Leave decoder_input_ids to the model, or to "
        "DataCollatorForSeq2Seq.",
        "Give token_ids[:, :-1] as the input and token_ids[:, 1:] as the labels.",
    ),
]
