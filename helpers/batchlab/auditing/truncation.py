"""Truncation: a fault where the batches show that it removed targets, and otherwise a figure."""

from typing import NamedTuple

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.measuring import Figures, Measured, per_example, share
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.sequences import decoder_side
from batchlab.batch.view import View

PILE_SHARE, SMALLEST_PILE = 0.1, 8
SHORTEST_LIMIT, SHORTEST_ANSWER_LIMIT = 8, 16  # below these, lengths pile up by themselves
LOST_SHARE = 0.02  # fewer are a figure
NEARLY_ALL = 0.95
TAIL = 3  # a template may write a line break or two after its end token
HEAD = 64  # the tokens kept of each text, to learn which ones begin a text


class Rows(NamedTuple):
    """An entry for each example, but for `inner`."""

    lengths: np.ndarray
    finished: np.ndarray  # it closes with an end token
    first: np.ndarray  # its first and last token, apart from those that frame it
    last: np.ndarray
    prompted: np.ndarray  # it opens with tokens that are no targets
    inner: np.ndarray  # a sample of the tokens that follow a first one

    @property
    def longest(self) -> np.ndarray:
        return self.lengths == self.lengths.max(initial=0)

    def piled_up(self, shortest_limit: int = SHORTEST_LIMIT) -> bool:
        """Lengths thin out towards the longest, unless a limit has piled them up there."""
        limit, count = self.lengths.max(initial=0), self.longest.sum()
        just_below = np.count_nonzero(self.lengths >= limit - 3) - count
        enough = max(SMALLEST_PILE, just_below + 1)
        return limit >= shortest_limit and count >= enough and self.longest.mean() > PILE_SHARE

    def looks_cut(self, shortest_limit: int = SHORTEST_LIMIT) -> bool:
        """A limit falls on any token, in texts of any length. Whole texts pile up too if they
        follow one pattern, but then they end alike, or the others are nearly as long.
        """
        if not self.piled_up(shortest_limit):
            return False
        shorter = self.lengths[~self.longest]
        similar = self.longest.mean() < 0.9 and np.median(shorter) >= self.lengths.max() - 2
        return not similar and _most_common_share(self.last[self.longest]) < 0.5

    def describe(self, chosen: np.ndarray, what: str) -> str:
        limit = self.lengths.max()
        return f"{share(chosen, what)} ({chosen.mean():.0%}) end at exactly {limit:,} tokens"


def _most_common_share(tokens: np.ndarray) -> float:
    return np.unique(tokens, return_counts=True)[1].max(initial=0) / max(1, len(tokens))


def _rows(view: View, expected: Expectations) -> Rows:
    # Padding with another tokenizer's id looks like text, and would end every row at one width.
    seen = view.real if view.token_mask is None else view.real & view.token_mask
    lengths = per_example(view, seen)
    lengths = lengths[lengths > 0]
    stops = np.cumsum(lengths)
    starts = stops - lengths
    ids, targets = view.text_ids[seen], view.targets[seen]

    tail = np.maximum(stops[:, None] - np.arange(TAIL, 0, -1), starts[:, None])
    # A token that only opens the example is no end, though it may have the same id.
    closes = np.isin(ids[tail], [*expected.ends, *expected.frame[1]]) & (tail > starts[:, None])
    finished = (closes | np.isin(targets[tail], expected.ends)).any(axis=1)
    last = np.where(closes.any(axis=1), tail[:, 0] + closes.argmax(axis=1) - 1, stops - 1)
    first = np.minimum(starts + (ids[starts] == expected.start), stops - 1)
    after_first = np.arange(len(ids)) - np.repeat(first, lengths)
    inner = ids[(after_first > 0) & (after_first < HEAD) & (view.task.next_token)]
    return Rows(lengths, finished, ids[first], ids[last], ~view.scored[seen][starts], inner)


def _measure(view: View, expected: Expectations) -> Figures:
    decoder = decoder_side(view)
    answers = _rows(decoder, expected) if decoder else [np.empty(0, int)] * len(Rows._fields)
    nothing = np.empty(0, bool)
    words, span_ends = view.arrays.get("word_ids"), view.arrays.get("end_positions")
    numbered = words is not None and words.shape == view.ids.shape
    continued = per_example(view, words == 0) == 0 if numbered else nothing
    outside = nothing
    if span_ends is not None and span_ends.shape == (len(view.ids),):
        outside = span_ends >= view.ids.shape[1] - view.real[:, ::-1].argmax(axis=1)
    return continued, outside, *_rows(view, expected), *answers


def _truncated(
    reading: Reading, continued: np.ndarray, outside: np.ndarray, *columns: np.ndarray
) -> str | None:
    examples, answers = Rows(*columns[: len(Rows._fields)]), Rows(*columns[len(Rows._fields) :])
    evidence = None
    if reading.task.next_token:
        evidence = _cut_texts(reading, examples)
    elif reading.task.has_decoder_labels:
        evidence = _cut_answers(reading, answers)
    elif reading.task.tags_tokens:
        evidence = _cut_sentences(reading, examples, continued)
    elif outside.any():
        spans = f"In {share(outside)}, the answer's end_positions lies past the last token."
        evidence = _unless_few(reading, outside, spans)
    if not evidence and examples.piled_up():
        piled = examples.describe(examples.longest, "examples")
        reading.report.figures.append(f"{piled}, perhaps cut by a limit.")
    return evidence


def _unless_few(reading: Reading, lost: np.ndarray, evidence: str) -> str | None:
    if lost.sum() > max(1, LOST_SHARE * len(lost)):
        return evidence
    reading.report.figures.append(evidence)
    return None


def _without_end(rows: Rows) -> np.ndarray:
    """The longest rows that lack the end token, if it is a limit that took it from them."""
    shorter = rows.finished[~rows.longest]
    others_have_it = len(shorter) > 0 and shorter.mean() > 0.5
    return rows.longest & ~rows.finished & (others_have_it or rows.looks_cut())


def _cut_texts(reading: Reading, rows: Rows) -> str | None:
    if (lost := _without_end(rows)).any():
        if not _may_be_windows(rows, lost):
            evidence = f"{rows.describe(lost, 'examples')}, before their end token."
            return _unless_few(reading, lost, evidence)
        reading.skip("truncated, as the longest rows may be windows of running text")
        return None
    longest, shorter = rows.longest, ~rows.longest
    if not rows.piled_up() or not shorter.any():
        return None
    if rows.prompted[shorter].mean() > NEARLY_ALL and (lost := longest & ~rows.prompted).any():
        evidence = f"{rows.describe(lost, 'examples')}, and begin inside an answer."
        return _unless_few(reading, lost, evidence)
    others_end_alike = (
        shorter.sum() >= SMALLEST_PILE and _most_common_share(rows.last[shorter]) > 0.8
    )
    if others_end_alike and rows.looks_cut():  # the end token was added after the cut
        return f"{rows.describe(longest, 'examples')}, and not in the way that the others end."
    return None


def _may_be_windows(rows: Rows, unfinished: np.ndarray) -> bool:
    """The text of a window goes on in another row, which then begins with any token at all."""
    if max(rows.prompted.mean(), _most_common_share(rows.first)) > NEARLY_ALL:
        return False
    if rows.longest.mean() > 0.9:
        return True
    tokens, as_first = np.unique(rows.first, return_counts=True)
    inner = np.sort(rows.inner)
    inside = np.searchsorted(inner, tokens, "right") - np.searchsorted(inner, tokens)
    return as_first[inside >= as_first].sum() > unfinished.sum() / 4


def _cut_answers(reading: Reading, answers: Rows) -> str | None:
    if answers.looks_cut(SHORTEST_ANSWER_LIMIT):  # a tokenizer's own cut keeps the end token
        return f"{answers.describe(answers.longest, 'answers')}, so the rest of each is lost."
    if answers.finished.any() and (lost := _without_end(answers)).any():
        evidence = f"{answers.describe(lost, 'answers')}, before their end token."
        return _unless_few(reading, lost, evidence)
    return None


def _cut_sentences(reading: Reading, rows: Rows, continued: np.ndarray) -> str | None:
    if not rows.looks_cut() or continued.any():
        return None
    if not len(continued):
        reading.skip("truncated, as only word_ids tell a tagger's cut sentences from windows")
        return None
    return f"{rows.describe(rows.longest, 'examples')}, and no row holds their remaining words."


TRUNCATED = Fault(
    "truncated",
    "17",
    Measured(_measure, _truncated),
    "Raise max_length, or split or leave out the long rows. If the cut is meant, ignore this code.",
    "Raise sequence_length, or split or leave out the long rows. If the cut is meant, ignore this "
    "code.",
    task_lessons=(("tag", "08"), ("seq2seq", "19")),
)
