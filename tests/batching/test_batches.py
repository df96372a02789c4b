import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from batchlab import Batches
from support import (
    ORDERS,
    SHAPES,
    flat,
    members,
    numbered,
    random_lengths,
    seeded,
    some_lengths,
    tokens_of,
)


def examples_in(batch, lengths):
    """Each label with the tokens that lie in its place."""
    if "cu_seq_lens_q" in batch:
        pieces = np.split(batch["input_ids"][0], batch["cu_seq_lens_q"][1:-1])
        return [(y, ids.tolist()) for y, ids in zip(batch["labels"], pieces, strict=True)]
    if "example_starts" not in batch:
        rows = zip(batch["labels"], batch["input_ids"], batch["attention_mask"], strict=True)
        return [(label, ids[mask == 1].tolist()) for label, ids, mask in rows]
    places = zip(batch["labels"], batch["example_starts"], strict=True)
    return [(y, batch["input_ids"][r, c : c + lengths[y]].tolist()) for y, (r, c) in places]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@seeded
@given(lengths=some_lengths, seed=st.integers(0, 2**40))
def test_each_row_comes_once_with_its_label_and_within_the_limit(order, shape, lengths, seed):
    batches = Batches(numbered(lengths), pad_id=7, order=order, seed=seed, **shape)
    for _ in range(3):
        epoch = list(batches)
        assert len(epoch) == len(batches)
        found = [example for batch in epoch for example in examples_in(batch, lengths)]
        assert sorted(found) == [(row, tokens_of(row, n)) for row, n in enumerate(lengths)]
        assert sum((batch["input_ids"] != 7).sum() for batch in epoch) == sum(lengths)
        if order == "sequential":
            assert flat(epoch) == list(range(len(lengths)))
        for batch in epoch:
            counted = "labels" if shape.get("layout") == "flat" else "input_ids"
            assert 0 < len(batch[counted]) <= shape.get("batch_size", np.inf)
            assert batch["input_ids"].size <= shape.get("max_tokens", np.inf)


@pytest.mark.parametrize("checkpoint", ["google-bert/bert-base-cased", "FacebookAI/roberta-base"])
def test_padding_equals_the_stock_collators(checkpoint):
    from transformers import AutoTokenizer, DataCollatorWithPadding

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)

    @seeded
    @given(st.lists(st.tuples(st.text(), st.text(min_size=1)), min_size=1), st.sampled_from([1, 8]))
    def compare(pairs, multiple):
        encoded = tokenizer(*map(list, zip(*pairs, strict=True)))
        dataset = Dataset.from_dict({**encoded, "label": list(range(len(pairs)))})
        stock = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple, return_tensors="np")
        options = {"batch_size": 3, "pad_to_multiple_of": multiple}
        for batch in Batches(dataset, pad_id=tokenizer.pad_token_id, **options):
            expected = stock([dataset[int(row)] for row in batch["labels"]])
            assert batch.keys() == expected.keys()
            for name in batch:
                np.testing.assert_array_equal(batch[name], expected[name], strict=True)

    compare()


def test_other_columns_come_along():
    dataset = Dataset.from_dict(
        {
            "input_ids": [[5, 6, 7], [8]],
            "labels": [[1, 2, 3], [4]],
            "weight": [0.5, 2.0],
            "topics": [[1.0, 0.0], [0.0, 1.0]],
            "special_tokens_mask": [[1, 0, 1], [0]],
        }
    )
    (batch,) = Batches(dataset, pad_id=50256, batch_size=2, order="sequential")
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[5, 6, 7], [8, 50256, 50256]],
        "attention_mask": [[1, 1, 1], [1, 0, 0]],
        "labels": [[1, 2, 3], [4, -100, -100]],
        "weight": [0.5, 2.0],
        "topics": [[1, 0], [0, 1]],
        "special_tokens_mask": [[1, 0, 1], [0, 1, 1]],
    }


def test_a_selected_and_formatted_dataset_reads_as_its_user_sees_it():
    dataset = numbered([1, 2, 3], text=list("abc")).select([2, 0])
    dataset.set_format("torch", columns=["input_ids", "label"])
    assert members(Batches(dataset, pad_id=0, batch_size=2, order="sequential")) == [[2, 0]]


def test_passes_are_epochs_and_share_no_cursor():
    batches = Batches(numbered([3] * 20), pad_id=0, batch_size=4)
    first, second = members(batches), members(batches)
    assert first != second
    batches.set_epoch(0)
    together = list(zip(batches, batches, strict=True))
    assert [members(side) for side in zip(*together, strict=True)] == [first, second]


@pytest.mark.parametrize("shape", [{"batch_size": 8}, {"max_tokens": 2000}], ids=str)
@pytest.mark.parametrize("lengths", [random_lengths(900, 60), list(range(100, 400))])
def test_buckets_save_padding_and_change_members_and_order(shape, lengths):
    batches = Batches(numbered(lengths), pad_id=0, order="bucketed", **shape)
    first, second = list(batches), list(batches)
    assert sum(lengths) / sum(batch["input_ids"].size for batch in first) > 0.85
    kept = set(map(frozenset, members(first))) & set(map(frozenset, members(second)))
    assert len(kept) < len(first) / 4
    widths = [[batch["input_ids"].shape[1] for batch in epoch] for epoch in (first, second)]
    assert sorted(widths[0]) != widths[0] != widths[1]


@seeded
@given(some_lengths)
def test_a_budget_counts_the_rounded_width(lengths):
    for batch in Batches(numbered(lengths), pad_id=0, max_tokens=36, pad_to_multiple_of=8):
        assert batch["input_ids"].size <= 36 and batch["input_ids"].shape[1] % 8 == 0


def test_a_packed_batch_in_full():
    options = {"layout": "packed", "row_length": 4, "order": "sequential"}
    (batch,) = Batches(numbered([2, 1, 3]), pad_id=0, batch_size=2, **options)
    assert batch["input_ids"].tolist() == [[1000, 1001, 1020, 0], [1040, 1041, 1042, 0]]
    assert batch["position_ids"].tolist() == [[0, 1, 0, 0], [0, 1, 2, 0]]
    assert batch["example_starts"].tolist() == [[0, 0], [0, 2], [1, 0]]
    allowed = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    expected = np.where(allowed, np.float32(0), np.finfo(np.float32).min)
    assert batch["attention_mask"].shape == (2, 1, 4, 4)
    np.testing.assert_array_equal(batch["attention_mask"][0, 0], expected, strict=True)


def one_batch(columns, **options):
    options = {"batch_size": 9, "order": "sequential", **options}
    batches = Batches(Dataset.from_dict(columns), **({"pad_id": 0} | options))
    return batches.task, {name: values.tolist() for name, values in next(iter(batches)).items()}


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1700000000.5, 0.5], np.float64),
        ([1e-60, 1.0], np.float64),
        ([1e300, 1.0], np.float64),
        ([[16777217.0, 1.0, 2.0], [0.0, 1.0, 2.0]], np.float64),
        ([0.5, float("inf")], np.float32),
        (np.array([2**63 + 1, 1], np.uint64), np.uint64),
    ],
)
@pytest.mark.parametrize("name", ["time", "label"])
def test_no_number_is_changed_by_its_type(name, values, kind):
    (batch,) = Batches(
        numbered([1, 2], **{name: values}), pad_id=0, batch_size=2, order="sequential"
    )
    found = batch["labels" if name == "label" else name]
    np.testing.assert_array_equal(found, np.array(values, kind), strict=True)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0, 1], "classify"),
        ([0.5, 1.0], "regress"),
        ([[1, 0, 1], [0, 0, 1]], "multi_label"),
        ([[2.5, 0.0, 1.0], [0.0, 0.0, 1.0]], "regress"),
        ([[1, 0, 1], [0, 0]], "tag"),
        ([[-100, 7, -100], [-100, 9]], "masked_lm"),
        ([[5, 103, 6], [-100, 9]], "causal_lm"),
    ],
)
def test_the_task_is_read_from_the_whole_column(labels, task, tokenizer):
    columns = {"input_ids": [[5, 103, 6], [8, 9]], "labels": labels}
    found, batch = one_batch(columns, pad_id=None, tokenizer=tokenizer)
    assert found == task and batch["labels"][0] == labels[0]


@pytest.mark.parametrize(
    "layout", [{"pad_to_multiple_of": 4}, {"layout": "packed", "row_length": 7}]
)
def test_as_many_labels_as_tokens_in_every_row(layout):
    columns = {"input_ids": [[5, 6, 7], [8, 9, 10]], "labels": [[1, 0, 1], [0, 0, 1]]}
    with pytest.raises(ValueError, match="task='tag' or task='multi_label'"):
        one_batch(columns, **layout)
    assert one_batch(columns, task="tag", **layout)[1]["labels"][0][-1] == -100
    floats = columns | {"labels": np.array(columns["labels"], float)}
    for task, batch in (
        one_batch(columns, task="multi_label", **layout),
        one_batch(floats, **layout),
    ):
        assert (task, batch["labels"]) == ("multi_label", columns["labels"])
    assert one_batch(columns)[1]["labels"] == columns["labels"]  # unpadded, both readings agree


def test_left_padding_follows_the_tokenizer_and_keeps_positions():
    from transformers import AutoTokenizer

    options = {"pad_token": "<|endoftext|>", "padding_side": "left"}
    gpt2 = {
        "pad_id": None,
        "tokenizer": AutoTokenizer.from_pretrained("openai-community/gpt2", **options),
    }
    columns = {"input_ids": [[5, 6, 50256], [8, 9]], "labels": [[5, 6, 50256], [8, 9]]}
    assert one_batch(columns, **gpt2)[1] == {
        "input_ids": [[5, 6, 50256], [50256, 8, 9]],
        "labels": [[-100, 6, 50256], [-100, -100, 9]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "position_ids": [[0, 1, 2], [0, 0, 1]],
    }
    assert one_batch(columns, padding_side="right", **gpt2)[1]["labels"][1] == [8, 9, -100]


@pytest.mark.parametrize("checkpoint", ["google-bert/bert-base-cased", "openai-community/gpt2"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("by_id", [False, True])
def test_padded_rows_without_a_mask_are_refused_and_an_end_token_is_not(checkpoint, side, by_id):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [text + (tokenizer.eos_token or "") for text in ("a b c d", "a", "a b c d")]
    padding = (
        {"pad_id": tokenizer.pad_token_id} if by_id else {"pad_id": None, "tokenizer": tokenizer}
    )
    with pytest.raises(ValueError, match="Row 1 is padded already"):
        one_batch({"input_ids": tokenizer(texts, padding=True)["input_ids"]}, **padding)
    for some in (texts, texts[::2]):
        ids = tokenizer(some)["input_ids"]
        assert np.sum(one_batch({"input_ids": ids}, **padding)[1]["attention_mask"]) == sum(
            map(len, ids)
        )


def test_one_cell_of_padding_is_refused_unless_a_mask_calls_it_text(tokenizer):
    columns = {"input_ids": [[101, 5, 102], [101, 102, 0]]}
    for padding in ({}, {"pad_id": None, "tokenizer": tokenizer}):
        with pytest.raises(ValueError, match="Row 1 is padded already"):
            one_batch(columns, **padding)
    assert one_batch(columns | {"attention_mask": [[1] * 3] * 2})[1]["attention_mask"][1] == [
        1,
        1,
        1,
    ]


GOOD = numbered([2, 9])


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (GOOD.select([]), {}, "dataset is empty. Check"),
        (numbered([1, 2], text=["a", "b"]), {}, r"'text' holds text.*remove_columns\('text'\)"),
        (numbered([1, 2], words=[["a"], ["b"]]), {}, "'words' holds text"),
        (numbered([1, 2], label=["yes", "no"]), {}, "'label' holds text.*class_encode_column"),
        (numbered([1, 2], label=[0, None]), {}, "Row 1 has a label that is None.*filter"),
        (numbered([1, 2], label=[[0], [1, None]]), {}, "Row 1 has a label that is None"),
        (numbered([1, 2, 3], label=[[0], [1, 1], [1, 1]]), {}, "Row 2 has 3 tokens but 2 values"),
        (numbered([1, 2], labels=[0, 1]), {}, "both 'label' and 'labels'"),
        (numbered([2, 2], attention_mask=[[1, 1], [1, 0]]), {}, "Row 1 is padded already"),
        (numbered([1, 0]), {}, "Row 1 has no tokens"),
        (Dataset.from_dict({"text": ["a"]}), {}, "Tokenize it first"),
        (DatasetDict(train=GOOD), {}, "Pick one split"),
        (GOOD.with_transform(dict), {}, r"has a transform.*map\(transform"),
        (GOOD, {"task": "ner"}, "task is 'ner'.*tag"),
        (GOOD, {"task": "tag"}, "needs a list of labels"),
        (numbered([1, 2], label=[[0], [2, 3]]), {"task": "multi_label"}, "a 0 or 1 for every"),
        (GOOD, {"task": "generate", "padding_side": "right"}, "pads on the left"),
        (GOOD, {"padding_side": "left", "layout": "packed", "row_length": 9}, "layout='padded'"),
        (GOOD, {"model": "gpt2"}, "The model is a str"),
        (GOOD, {"batch_size": 0}, "batch_size is 0. Give a whole number of at least 1"),
        (GOOD, {"batch_size": 2.5}, "batch_size is 2.5"),
        (GOOD, {"batch_size": None}, "exactly one of"),
        (GOOD, {"max_tokens": 20}, "exactly one of"),
        (GOOD, {"pad_id": None}, "pad_token"),
        (GOOD, {"order": "random"}, "sequential, shuffled, bucketed"),
        (GOOD, {"layout": "packed"}, "go together"),
        (GOOD, {"batch_size": None, "max_tokens": 8}, "Row 1 has 9 tokens.*truncation"),
        (GOOD, {"layout": "packed", "row_length": 8}, "Row 1 has 9 tokens.*truncation"),
        (
            GOOD,
            {"batch_size": None, "max_tokens": 9, "layout": "packed", "row_length": 10},
            "Raise",
        ),
        (GOOD, {"rank": 2, "world_size": 2}, "Ranks run from 0 to 1"),
        (GOOD, {"world_size": 3}, "2 rows for 3 ranks"),
    ],
)
def test_bad_input_names_cause_and_remedy(dataset, options, message):
    with pytest.raises(ValueError, match=message):
        Batches(dataset, **{"pad_id": 0, "batch_size": 2, **options})
