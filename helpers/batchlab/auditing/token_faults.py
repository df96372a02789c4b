"""The faults in how text became ids, and in how those ids suit the model."""

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.measuring import Figures, Measured, occurrences, per_example, share
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.auditing.truncation import TRUNCATED
from batchlab.batch.sequences import decoder_side
from batchlab.batch.view import View
from batchlab.models.probe import Probe

UNKNOWN_SHARE = 0.05


def _extreme_ids(view: View, _: Expectations) -> Figures:
    ids = [view.ids, view.arrays.get("decoder_input_ids", view.ids)]
    return min(part.min() for part in ids), max(part.max() for part in ids)


def _token_range(reading: Reading, lowest: np.ndarray, highest: np.ndarray) -> str | None:
    if lowest.min() < 0:
        return f"The id {lowest.min()} occurs, and no token has a negative one."
    if not reading.expected.vocabulary:
        reading.skip("token-range, which needs a vocabulary")
        return None
    size, owner = reading.expected.vocabulary
    evidence = f"The id {highest.max()} occurs, and {owner} has only the ids 0 to {size - 1}."
    return evidence if highest.max() >= size else None


def _positions_needed(view: View, _: Expectations) -> Figures:
    """Without positions, a model numbers the whole row, padding and all."""
    numbered = view.positions is not None or view.task.prompts
    decoder = decoder_side(view)
    needed = view.lengths.max(initial=0) if numbered else view.ids.shape[1]
    return [max(needed, decoder.ids.shape[1] if decoder else 0)]


def _too_long(reading: Reading, needed: np.ndarray) -> str | None:
    if not reading.expected.longest:
        return None
    limit, source = reading.expected.longest
    evidence = f"Rows reach {needed.max():,} tokens, and {source} is {limit:,}."
    return evidence if needed.max() > limit else None


def _unknown_counts(view: View, expected: Expectations) -> Figures:
    unknown = view.tokens.unknown
    if unknown in (None, view.tokens.pad, expected.start, expected.end):
        return None  # A byte-level tokenizer knows everything, and lends that name to another.
    sides = [side for side in (view, decoder_side(view)) if side]
    found = sum(np.count_nonzero(side.text_ids[side.real] == unknown) for side in sides)
    return found, sum(side.lengths.sum() for side in sides)


def _unknown_tokens(_: Reading, unknown: np.ndarray, tokens: np.ndarray) -> str | None:
    part = unknown.sum() / max(1, tokens.sum())
    return f"{part:.0%} of the tokens are the unknown token." if part > UNKNOWN_SHARE else None


def _doubled_starts(view: View, expected: Expectations) -> Figures:
    if expected.start is None or (expected.start == view.tokens.pad and view.token_mask is None):
        return None
    twice = occurrences(view.text_ids, [expected.start] * 2)
    return [per_example(view, twice & view.starts) > 0]


def _doubled_special(reading: Reading, doubled: np.ndarray) -> str | None:
    if doubled.sum() <= 0.02 * len(doubled):  # running text may hold an empty document
        return None
    return f"{share(doubled)} start with {reading.expected.name(reading.expected.start)} twice."  # type: ignore[arg-type]


def _lacks_frame(view: View, expected: Expectations) -> Figures:
    before, after = expected.frame
    if not before + after:
        return _has_foreign_frame(view)
    if (view.task.next_token or view.task.prompts) and before:
        after = []  # A prompt has no end, and a missing stop token has its own code.
        if expected.chat and expected.chat.first != before[0]:
            return None  # The template frames these rows, and does without the start token.
    # Anywhere in the example will do, so that wrong padding is not blamed on the tokenizer.
    counts = [per_example(view, view.text_ids == number) for number in before + after]
    return (
        np.min(counts, axis=0) == 0,
        view.lengths,
        not view.task or (view.task.per_token and view.task.predicts_tokens),
    )


def _has_foreign_frame(view: View) -> Figures:
    """For a tokenizer that adds nothing: ordinary tokens open, close and pad every row."""
    mask = view.token_mask
    if mask is None or mask.all() or view.packed:
        return None
    rows = [ids[seen] for ids, seen in zip(view.ids, mask, strict=True) if seen.any()]
    places = [{row[0] for row in rows}, {row[-1] for row in rows}, set(view.ids[~mask])]
    foreign = all(len(ids) == 1 and not ids & view.tokens.all for ids in places)
    return np.full(len(rows), foreign and len(rows) > 2), np.zeros(len(rows), int), False


def _wrong_tokenizer(
    reading: Reading, lacking: np.ndarray, lengths: np.ndarray, running: np.ndarray
) -> str | None:
    if not len(lacking) or lacking.mean() <= 0.5:
        return None
    if running.all() and np.mean(lengths == lengths.max()) > 0.75 and not lacking.all():
        return None  # windows of running text, which hold a frame only where a document ends
    before, after = ([reading.expected.name(n) for n in ids] for ids in reading.expected.frame)
    if not before + after:
        return f"{share(lacking)} are framed and padded with ids that are words to this tokenizer."
    frame = " ".join([*before, "text", *after])
    return f"This tokenizer writes {frame}, and {share(lacking)} lack such a token."


def _copied_beginnings(view: View, expected: Expectations) -> Figures:
    if not view.task.tags_tokens or view.token_labels is None:
        return None
    names = expected.label_names or []
    tags = view.targets
    begins = np.isin(tags, [n for n, name in enumerate(names) if name.startswith(("B-", "B_"))])
    rows, columns = np.nonzero(begins[:, :-1])
    goes_on = [expected.continues_word(int(number)) for number in view.ids[rows, columns + 1]]
    return [(tags[rows, columns + 1] == tags[rows, columns])[np.array(goes_on, bool)]]


def _split_entities(reading: Reading, copied: np.ndarray) -> str | None:
    if reading.expected.label_names is None:
        reading.skip("split-entities, which needs label_names")
    if 2 * copied.sum() <= len(copied):
        return None
    return f"After a B- tag, {share(copied, 'later pieces of the word')} have that B- tag too."


def _padded_sides(view: View, _: Expectations) -> Figures:
    unnumbered = ~view.real[:, 0] & (view.positions is None)
    return unnumbered, ~view.real[:, -1], view.task.prompts


def _padding_side(
    reading: Reading, unnumbered: np.ndarray, on_right: np.ndarray, generates: np.ndarray
) -> str | None:
    traits = reading.expected.traits
    if generates.all():  # `generate` makes positions from the mask
        # Without the model, an encoder is known by the end token that its tokenizer adds.
        has_encoder = traits.encoder_decoder if traits else reading.expected.frame[1]
        if has_encoder or not on_right.any() or reading.first.framework == "tensorflow":
            return None  # keras-hub goes on from each row's last token, and wants it so
        return f"{share(on_right, 'prompts')} end in padding, from which the model would go on."
    if not unnumbered.any():
        return None
    if not (traits and traits.core):
        reading.skip("padding-side, as only a known model tells if left padding needs positions")
    elif Probe(traits).max_length and (traits.causal or any(x.per_token for x in traits.tasks)):
        return (
            f"{share(unnumbered, 'rows')} are padded on the left with no position_ids, and "
            f"{traits.name} has learned positions."
        )
    return None


# No model can run a batch that has one of these.
FATAL_FAULTS = [
    Fault(
        "token-range",
        "01",
        Measured(_extreme_ids, _token_range),
        "Load the tokenizer and the model from one checkpoint. After adding tokens, call "
        "model.resize_token_embeddings(len(tokenizer)). -100 belongs in labels alone.",
        "Load the tokenizer and the model from one preset, and pad the ids with the pad id.",
    ),
    Fault(
        "too-long",
        "01",
        Measured(_positions_needed, _too_long),
        "Tokenize with truncation=True and a max_length within that limit, or split long texts.",
        "Set sequence_length within that limit, or split long texts.",
    ),
]
TOKEN_FAULTS = [
    Fault(
        "wrong-tokenizer",
        "01",
        Measured(_lacks_frame, _wrong_tokenizer),
        "Tokenize with the model's own tokenizer, and leave add_special_tokens on.",
        "Use the model's own preprocessor. A bare keras-hub tokenizer adds no special tokens.",
    ),
    Fault(
        "doubled-special",
        "17",
        Measured(_doubled_starts, _doubled_special),
        "Tokenize a template's text with add_special_tokens=False, or let apply_chat_template "
        "tokenize it.",
        "Set add_start_token=False where the text has its start token already.",
    ),
    TRUNCATED,
    Fault(
        "unknown-tokens",
        "01",
        Measured(_unknown_counts, _unknown_tokens),
        "Use a checkpoint that knows this language and script, and leave do_lower_case as it is.",
        "Use a preset that knows this language and script. An uncased one needs lowercase=True.",
    ),
    Fault(
        "split-entities",
        "08",
        Measured(_copied_beginnings, _split_entities),
        "Give a word's later pieces -100, as align_tags does, or turn their B- into I-.",
        "Give a word's later pieces a weight of 0, or turn their B- into I-.",
    ),
    Fault(
        "padding-side",
        "18",
        Measured(_padded_sides, _padding_side),
        'To generate, pad with padding_side="left". To train, pad on the right, or give '
        "position_ids that count from each row's first token.",
        "Pad on the right, as keras-hub's models expect.",
    ),
]
