import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlab import MaskedLMBatches
from support import plain, seeded


def restored(batch):
    return np.where(batch["labels"] == -100, batch["input_ids"], batch["labels"])


def test_the_masking_rule(tokenizer, prose):
    batches = MaskedLMBatches(prose, tokenizer, batch_size=16, length=64)
    epochs = [batch for _ in range(5) for batch in batches]
    ids, labels = (np.concatenate([b[key] for b in epochs]) for key in ("input_ids", "labels"))
    chosen = labels != -100
    hidden, kept = ids[chosen] == tokenizer.mask_token_id, ids[chosen] == labels[chosen]
    shares = [chosen[:, 1:-1].mean(), hidden.mean(), (~hidden & ~kept).mean(), kept.mean()]
    assert shares == pytest.approx([0.15, 0.8, 0.1, 0.1], abs=0.005)
    assert not np.isin(ids[chosen][~hidden], tokenizer.all_special_ids).any()
    assert (ids[:, 0] == tokenizer.cls_token_id).all()
    assert (ids[:, -1] == tokenizer.sep_token_id).all()


def test_special_tokens_inside_the_text_are_never_targets(tokenizer):
    batches = MaskedLMBatches("a [SEP] b ☃ [PAD] " * 200, tokenizer, batch_size=4, length=16)
    assert not any(np.isin(b["labels"], tokenizer.all_special_ids).any() for b in batches)


@seeded
@given(count=st.integers(8, 90), length=st.integers(3, 10), batch_size=st.integers(1, 5))
def test_windows_are_whole_and_apart_and_every_batch_has_a_target(
    tokenizer, count, length, batch_size
):
    words = [str(number) for number in range(count)]
    place = {token: n for n, token in enumerate(tokenizer.convert_tokens_to_ids(words))}
    batches = MaskedLMBatches(words, tokenizer, batch_size=batch_size, length=length)
    for _ in range(3):
        epoch = list(batches)
        windows = np.array([[place[t] for t in row[1:-1]] for b in epoch for row in restored(b)])
        assert len(epoch) == len(batches) and len(windows) == count // (length - 2)
        assert (np.diff(windows) == 1).all() and len(np.unique(windows)) == windows.size
        assert all((batch["labels"] != -100).any() for batch in epoch)


@pytest.mark.parametrize(
    "text", ["a b c " + "☃ " * 40, "[SEP] " * 23 + "a", "☃ " * 9 + "a " + "☃ " * 9]
)
def test_a_batch_of_unknown_tokens_still_gets_an_ordinary_target(tokenizer, text):
    batches = MaskedLMBatches(text, tokenizer, batch_size=2, length=7)
    for batch in (batch for _ in range(4) for batch in batches):
        targets = batch["labels"][batch["labels"] != -100]
        assert len(targets) and not np.isin(targets, tokenizer.all_special_ids).any()


def test_no_token_is_lost_in_every_epoch(tokenizer):
    batches = MaskedLMBatches(map(str, range(50)), tokenizer, batch_size=3, length=10)
    assert len({t for _ in range(2) for b in batches for t in restored(b)[:, 1:-1].flat}) == 50


def test_masks_follow_the_seed_and_the_epoch(tokenizer):
    def make(seed):
        options = {"batch_size": 2, "length": 12, "order": "sequential", "seed": seed}
        return MaskedLMBatches("word " * 200, tokenizer, **options)

    batches = make(0)
    first, second = plain(batches), plain(batches)
    assert first != second and first != plain(make(1))
    batches.set_epoch(0)
    assert plain(batches) == first == plain(make(0))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["one two"], {}, "2 tokens, too short for one window.*smaller length"),
        ([], {}, "0 tokens"),
        (["☃ " * 20], {}, "nothing can be a target"),
        (["fine", None], {}, "Text 1 is of type NoneType"),
        (["word " * 20], {"batch_size": 0}, "batch_size is 0"),
        (["word " * 20], {"length": 2}, "length is 2"),
        (["word " * 20], {"mask_probability": 15}, "such as 0.15"),
    ],
)
def test_bad_input(tokenizer, texts, options, message):
    with pytest.raises(ValueError, match=message):
        MaskedLMBatches(texts, tokenizer, **{"batch_size": 2, "length": 8, **options})
