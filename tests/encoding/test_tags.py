import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from batchlab import Batches, align_tags, tags_for_words
from support import seeded

WORDS = st.sampled_from(["a", "unglamorous", "\u200b", "", "New York", "don't", "☃", "[SEP]"])


@seeded
@given(st.lists(st.lists(st.tuples(WORDS, st.integers(1, 9)), min_size=1), min_size=1, max_size=5))
def test_tags_come_back_to_their_words_through_a_padded_batch(tokenizer, rows):
    sentences, tags = ([[pair[side] for pair in row] for row in rows] for side in (0, 1))
    dataset = Dataset.from_dict(align_tags(sentences, tags, tokenizer, max_length=512))
    (batch,) = Batches(dataset, pad_id=0, batch_size=5, order="sequential")
    for labels, word_ids, expected in zip(batch["labels"], batch["word_ids"], tags, strict=True):
        assert labels[labels != -100].tolist() == expected
        assert tags_for_words(labels, word_ids, len(expected)) == expected


@pytest.mark.parametrize(
    ("checkpoint", "options"),
    [
        ("FacebookAI/roberta-base", {}),
        ("FacebookAI/roberta-base", {"add_prefix_space": True}),
        ("FacebookAI/xlm-roberta-base", {}),
        ("openai-community/gpt2", {}),
        ("google-bert/bert-base-cased", {}),
    ],
)
def test_the_tokens_are_those_of_the_running_sentence(checkpoint, options):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint, **options)
    for words in (
        ["Paris", "is", "big"],
        ["😀", "naïve", ",", "東京", "New York", "'s", "42", "."],
    ):
        aligned = align_tags([words], [range(len(words))], tokenizer, max_length=64)
        (ids,), (word_ids,), (labels,) = (aligned[x] for x in ("input_ids", "word_ids", "labels"))
        assert ids == tokenizer(" ".join(words))["input_ids"]
        assert [label for label in labels if label != -100] == list(range(len(words)))
        for number, word in enumerate(words):
            spelled = tokenizer.decode(
                [t for t, w in zip(ids, word_ids, strict=True) if w == number]
            )
            assert "UNK" in spelled or spelled.replace(" ", "") == word.replace(" ", "")
    aligned = align_tags([["a", "", " ", "b"]], [[1, 2, 3, 4]], tokenizer, max_length=64)
    assert tags_for_words(aligned["labels"][0], aligned["word_ids"][0], 4) == [1, 2, 3, 4]


def test_an_invisible_word_and_a_truncated_sentence(tokenizer):
    aligned = align_tags(
        [["\u200b", "padding", "in", "Paris"]], [[1, 2, 3, 4]], tokenizer, max_length=6
    )
    tokens = tokenizer.convert_ids_to_tokens(aligned["input_ids"][0])
    assert tokens == ["[CLS]", "[UNK]", "pad", "##ding", "in", "[SEP]"]
    assert aligned["labels"] == [[-100, 1, 2, -100, 3, -100]]
    assert tags_for_words(aligned["labels"][0], aligned["word_ids"][0], 4, missing=7) == [
        1,
        2,
        3,
        7,
    ]


@pytest.mark.parametrize(
    ("sentences", "tags", "message"),
    [
        ([["a"], ["b", "c"]], [[0], [0]], "Row 1 has 2 words but 1 tags"),
        ([["a"], ["b"]], [[0]], "2 sentences and 1 rows of tags"),
        (["a b"], [[0, 0]], "Row 0 is not a list of words"),
        ([["a"]], [["O"]], "Row 0 has a tag that is not a number"),
    ],
)
def test_bad_input(tokenizer, sentences, tags, message):
    with pytest.raises(ValueError, match=message):
        align_tags(sentences, tags, tokenizer, max_length=8)
