"""A tokenised dataset as a few flat arrays, so that a batch is one NumPy look-up a column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchlab.batch.arrays import IGNORED

if TYPE_CHECKING:
    from datasets import Dataset

PADDING_CELL = -1


class TokenStore:
    """Row r lies at `starts[r] : starts[r] + lengths[r]` in each array of `per_token`.

    Each of those arrays ends with its column's padding value, at index PADDING_CELL.
    """

    def __init__(self, dataset: Dataset, pad_id: int) -> None:
        columns = _columns(dataset)
        self.lengths = _lengths(columns["input_ids"])
        if not self.lengths.all():
            raise ValueError(f"Row {self.lengths.argmin()} has no tokens. Filter out empty rows.")
        self.starts = np.cumsum(self.lengths, dtype=np.int64) - self.lengths
        self.per_token: dict[str, np.ndarray] = {}
        self.per_row: dict[str, np.ndarray] = {}
        fillers = {"input_ids": pad_id, "labels": IGNORED, "special_tokens_mask": 1, "word_ids": -1}
        for name, column in columns.items():
            self._add(name, column, fillers.get(name, 0))
        mask = self.per_token.pop("attention_mask", None)
        if mask is not None and not mask[:PADDING_CELL].all():
            row = np.searchsorted(self.starts, mask.argmin(), side="right") - 1
            raise ValueError(f"Row {row} is padded already. Tokenise without padding.")

    def _add(self, name: str, column: pa.ChunkedArray, filler: int) -> None:
        if column.null_count:
            raise _missing(name, pc.index(column.is_null(), True).as_py())
        if not _is_list(column.type):
            self.per_row[name] = _numbers(name, column)
            return
        sizes, values = _lengths(column), pc.list_flatten(column)
        if values.null_count:
            cell = pc.index(values.is_null(), True).as_py()
            raise _missing(name, int(np.searchsorted(np.cumsum(sizes), cell, side="right")))
        numbers = _numbers(name, values)
        if np.array_equal(sizes, self.lengths):
            kind = np.result_type(numbers.dtype, np.min_scalar_type(-abs(filler) - 1))
            self.per_token[name] = np.append(numbers, np.array(filler, dtype=kind))
        elif (sizes == sizes[0]).all():  # a vector for each row, such as several labels at once
            self.per_row[name] = numbers.reshape(len(sizes), -1)
        else:
            row = np.flatnonzero(sizes != self.lengths)[0]
            raise ValueError(
                f"Row {row} has {self.lengths[row]} tokens but {sizes[row]} values in {name!r}. "
                "Give one value a token (align_tags does that for tags), or remove the column."
            )

    def gather(self, rows: np.ndarray, cells: np.ndarray) -> dict[str, np.ndarray]:
        """`cells` says which stored token goes where; `rows` picks the other columns."""
        batch = {name: _widen(flat.take(cells)) for name, flat in self.per_token.items()}
        return batch | {name: _widen(values[rows]) for name, values in self.per_row.items()}


def _widen(values: np.ndarray) -> np.ndarray:
    """To the types that torch's embeddings and losses take."""
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int64, copy=False)


def _columns(dataset: Any) -> dict[str, pa.ChunkedArray]:
    from datasets import Dataset

    if not isinstance(dataset, Dataset):
        raise ValueError(
            f"Batches takes a datasets.Dataset, and this is a {type(dataset).__name__}. Pick one "
            "split, as in corpus['train'], or make a Dataset with Dataset.from_dict."
        )
    if len(dataset) == 0:
        raise ValueError("The dataset is empty. Check the split and any filter applied to it.")
    names = dataset.format["columns"]
    if "input_ids" not in names or not _is_list(dataset.data.schema.field("input_ids").type):
        raise ValueError(
            f"The dataset has no lists of input_ids; its columns are {names}. "
            "Tokenise it first, with dataset.map."
        )
    if {"label", "labels"} <= set(names):
        raise ValueError("The dataset has both 'label' and 'labels'. Remove one of them.")
    table = dataset.with_format("arrow", columns=names)[:]
    return {"labels" if name == "label" else name: table[name] for name in names}


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _lengths(column: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int32)


def _numbers(name: str, values: pa.ChunkedArray) -> np.ndarray:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return values.to_numpy()
    held = "text" if pa.types.is_string(kind) or pa.types.is_large_string(kind) else kind
    remedy = f"Drop it with dataset.remove_columns({name!r})."
    if name == "labels":
        name, remedy = "label", "Number the labels with dataset.class_encode_column."
    raise ValueError(f"The column {name!r} holds {held}, and a batch holds only numbers. {remedy}")


def _missing(name: str, row: int) -> ValueError:
    what = "a label that is None" if name == "labels" else f"None in the column {name!r}"
    return ValueError(f"Row {row} has {what}. Fill it in, or drop the row with dataset.filter.")
