"""`label_rows`: a saved model's answers, beside the rows of the file that they are for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.batching.batches import Batches
from batchlab.encoding.tags import align_tags, tags_for_words
from batchlab.frameworks.prediction import Predictions, predict
from batchlab.frameworks.saved_models import SavedModel
from batchlab.tasks import task_named

if TYPE_CHECKING:
    from datasets import Dataset

Columns = dict[str, list[Any]]
LONGEST_SHOWN = 30_000  # a spreadsheet's cell holds little more


def label_rows(saved: SavedModel, dataset: Dataset) -> Columns:
    """Label the rows of a dataset with a saved model.

    Args:
        saved: What `load_model` returned.
        dataset: It has a column `text`, or `tokens` for token classification.

    Returns:
        Columns for `write_table`, in the dataset's order: `row`, the file's own columns,
        `predicted` and `score`. Token classification gives one line for each word. Unless the
        dataset was read with its origin, rows count from 1.

    Example:
        >>> import batchlab, datasets, transformers
        >>> model = transformers.BertForSequenceClassification.from_pretrained(batchlab.TINY_BERT)
        >>> tokenizer = transformers.AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
        >>> facts = {"task": "classify", "max_length": 64, "label_names": ["bad", "good"]}
        >>> saved = batchlab.load_model(batchlab.save_model("my-model", model, tokenizer, **facts))
        >>> list(batchlab.label_rows(saved, datasets.Dataset.from_dict({"text": ["a fine film"]})))
        ['row', 'text', 'predicted', 'score']
    """
    given, task = dataset.to_dict(), task_named(saved.task)
    if task.points_at_tokens:
        raise ValueError("This model finds spans of tokens. Call predict on tokenized rows.")
    if task.writes_text:
        raise ValueError("This model writes text. Call saved.model.generate, as in lesson 20.")
    if "text" not in given and not (task.per_token and "tokens" in given):
        raise ValueError(
            f"A model for {saved.task!r} needs a column of text, and these are {list(given)}. "
            'Read the file with kind="table".'
        )
    if saved.pairs is not None and saved.pairs != ("text_pair" in given):
        wanted = "two columns, as in text=['a', 'b']" if saved.pairs else "one column in text="
        raise ValueError(f"The model was trained on other inputs. Read the file with {wanted}.")
    if not len(dataset):
        raise ValueError("There are no rows to label. Give at least one.")

    rows = given.get("row", range(1, len(dataset) + 1))
    if task.per_token:
        return _tag_words(saved, given, rows)
    texts = {name: given[name] for name in ("text", "text_pair") if name in given}
    encoded = saved.tokenizer(*texts.values(), truncation=True, max_length=saved.max_length)
    cells = given.get("cells") or [
        dict(zip(texts, x, strict=True)) for x in zip(*texts.values(), strict=True)
    ]
    return _beside(rows, cells, _answers(saved, _predict(saved, dict(encoded))))


def _predict(saved: SavedModel, columns: Columns) -> Predictions:
    from datasets import Dataset

    options: dict[str, Any] = {
        "tokenizer": saved.tokenizer,
        "task": saved.task,
        "order": "bucketed",
    }
    budget = max(4096, saved.max_length)
    return predict(saved.model, Batches(Dataset.from_dict(columns), max_tokens=budget, **options))


def _answers(saved: SavedModel, found: Predictions) -> Columns:
    names, label = saved.label_names, task_named(saved.task).label
    if label == "number":
        centre, spread = saved.scale
        return {"predicted": [float(f"{centre + spread * x:.6g}") for x in found.scores.tolist()]}
    if label == "multi-hot":
        chosen = [", ".join(names[n] for n in np.flatnonzero(row)) for row in found.predictions]
        least_sure = np.maximum(found.scores, 1 - found.scores).min(axis=1)
        return {"predicted": chosen, "score": _rounded(least_sure)}
    chosen = [names[n] for n in found.predictions]
    return {"predicted": chosen, "score": _rounded(found.scores.max(axis=1))}


def _tag_words(saved: SavedModel, given: Columns, rows: Any) -> Columns:
    sentences = given.get("tokens") or [text.split() for text in given["text"]]
    scores = np.array([word for sentence in _word_scores(saved, sentences) for word in sentence])
    if not len(scores):
        raise ValueError("The texts have no words to tag. Check text= against the file's columns.")

    def for_each_word(column: Any) -> list[Any]:
        pairs = zip(column, sentences, strict=True)
        return [x for v, words in pairs for x in (v if isinstance(v, list) else [v] * len(words))]

    words = for_each_word(sentences)
    cells = for_each_word(given.get("cells") or [{}] * len(sentences))
    answers = {"sentence": for_each_word(range(1, len(sentences) + 1))}
    if "tokens" not in given or "cells" not in given:
        answers["word"] = words
    answers["predicted"] = [saved.label_names[n] for n in scores.argmax(axis=1)]
    return _beside(for_each_word(rows), cells, answers | {"score": _rounded(scores.max(axis=1))})


def _word_scores(saved: SavedModel, sentences: list[list[str]]) -> list[list[np.ndarray]]:
    """Each tag's probability for each word. What max_length cuts off a sentence is read next."""
    scores: list[list[np.ndarray]] = [[] for _ in sentences]
    while waiting := [n for n, words in enumerate(sentences) if len(scores[n]) < len(words)]:
        rests = [sentences[n][len(scores[n]) :][: saved.max_length] for n in waiting]
        blanks = [[0] * len(words) for words in rests]
        columns = align_tags(rests, blanks, saved.tokenizer, max_length=saved.max_length)
        found = _predict(saved, columns).scores
        for n, word_ids, by_token in zip(waiting, columns["word_ids"], found, strict=True):
            starts = tags_for_words(range(len(word_ids)), word_ids, max(0, *word_ids) + 1)
            scores[n] += list(by_token[starts])
    return scores


def _beside(rows: Any, cells: list[dict[str, str]], answers: Columns) -> Columns:
    table = {"row": list(rows)}
    for name in cells[0]:
        heading = name
        while heading in table or heading in answers:
            heading += " (in the file)"
        texts = (row[name] for row in cells)
        table[heading] = [x[:LONGEST_SHOWN] + "…" * (len(x) > LONGEST_SHOWN) for x in texts]
    return table | answers


def _rounded(scores: np.ndarray) -> list[float]:
    return [round(score, 4) for score in scores.tolist()]
