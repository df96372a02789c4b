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
            assert 0 < len(batch["input_ids"]) <= shape.get("batch_size", np.inf)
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
        (Dataset.from_dict({"text": ["a"]}), {}, "Tokenise it first"),
        (DatasetDict(train=GOOD), {}, "Pick one split"),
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
