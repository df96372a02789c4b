"""What kind of thing each cell of a batch is, and what is written in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchlab.batch.sequences import decoder_side, trained_on
from batchlab.batch.special_tokens import token_name
from batchlab.batch.view import View
from batchlab.pictures.canvas import PALETTE, drawable
from batchlab.tasks import UNKNOWN

# Where a model learns to write, its targets are strong in colour and the rest is pale.
COLOURS = PALETTE | {
    "target": "#35C29A",
    "special token, a target": "#F07B3A",
    "read, not a target": "#DCEEF9",
    "special token, not a target": "#FBE7B8",
    "padding, a target": "#B58AE6",
}
REAL, SPECIAL, PADDING, MASKED, IGNORED_LABEL = range(5)  # the order of the colours
TARGET, SPECIAL_TARGET, READ, SPECIAL_READ, PADDING_TARGET = range(5, 10)


class Side(NamedTuple):
    """One grid of a picture. An encoder-decoder's batch has several."""

    name: str
    view: View
    kinds: np.ndarray


def sides_of(view: View, tokenizer: Any) -> list[Side]:
    decoder = decoder_side(view)
    if decoder is None:
        writes = view.task.next_token and view.token_labels is not None
        return [Side("", view, _target_kinds(view, tokenizer) if writes else cell_kinds(view))]
    views = {"encoder input": view, "decoder input": _decoder_input(view, decoder)}
    return [
        Side(name, side, _target_kinds(side, tokenizer))
        for name, side in (views | {"decoder labels": decoder}).items()
        if side is not None
    ]


def cell_kinds(view: View) -> np.ndarray:
    kinds = np.full(view.ids.shape, REAL)
    if view.token_labels is not None and not view.task.masks_tokens:
        kinds[~view.labelled] = IGNORED_LABEL
    kinds[np.isin(view.ids, list(view.tokens.all))] = SPECIAL
    kinds[view.ids == view.tokens.mask] = MASKED
    kinds[~view.real] = PADDING
    if view.task.masks_tokens:
        kinds[view.labelled] = MASKED
    return kinds


def cell_words(
    side: Side, row: int, column: int, tokenizer: Any, label_names: Sequence[str] | None
) -> tuple[str, str | None]:
    """A cell's token, and its label if it has one."""
    view = side.view
    token = _spelled(tokenizer, view.ids[row, column])
    if side.name == "decoder labels":
        return token if view.labelled[row, column] else "-100", None
    if view.token_labels is None or not view.labelled[row, column]:
        return token, None
    label = view.token_labels[row, column]
    return token, label_name(label, label_names) if view.task.tags_tokens else _spelled(
        tokenizer, label
    )


def label_name(label: Any, names: Sequence[str] | None) -> str:
    if names is not None and isinstance(label, np.integer) and 0 <= label < len(names):
        return drawable(names[int(label)])
    return f"{label:.3g}" if isinstance(label, np.floating) else drawable(label)


def _spelled(tokenizer: Any, number: Any) -> str:
    """An id outside the vocabulary is shown as the number that it is."""
    size = len(tokenizer) if hasattr(tokenizer, "__len__") else tokenizer.vocabulary_size()
    if not 0 <= number < size:
        return f"#{number}"
    return drawable(token_name(tokenizer, number).replace("\n", "\\n").replace("｜", "|"))  # noqa: RUF001


def _target_kinds(view: View, tokenizer: Any) -> np.ndarray:
    # A template's end-of-turn token is often special without being any named token.
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = np.isin(view.ids, [*view.tokens.all, *(n for n in added if added[n].special)])
    read = np.where(view.real, np.where(special, SPECIAL_READ, READ), PADDING)
    written = np.where(view.real, np.where(special, SPECIAL_TARGET, TARGET), PADDING_TARGET)
    return np.where(trained_on(view), written, read)


def _decoder_input(view: View, decoder: View) -> View | None:
    ids = view.arrays.get("decoder_input_ids")
    if ids is None or ids.shape != decoder.ids.shape:
        return None
    # T5's decoder starts from the pad token, so the labels must say where the padding is.
    arrays = {"input_ids": ids, "attention_mask": decoder.real}
    return View(arrays, decoder.tokens._replace(pad=None), UNKNOWN)
