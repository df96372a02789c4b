"""A right pipeline raises no alarm on real data, with its duplicates and unequal classes."""

import itertools

import pytest
import transformers
from datasets import Dataset
from torch.utils.data import DataLoader

import batchlab
from batchlab.course.corpora import CORPORA


def encoded(name, split, tokenizer):
    if name == "entities":
        columns = batchlab.align_tags(split["tokens"], split["ner_tags"], tokenizer, max_length=128)
        return Dataset.from_dict(columns).remove_columns("word_ids")
    if name == "prose":
        split = split.filter(lambda text: len(text) > 80, input_columns="text")
    texts = [list(split[column]) for column in split.column_names if column not in ("label", "idx")]
    labels = {"label": list(split["label"])} if "label" in split.column_names else {}
    return Dataset.from_dict({**tokenizer(*texts, truncation=True, max_length=128), **labels})


@pytest.mark.parametrize("name", CORPORA)
def test_no_false_alarm(name, tf):
    tokenizer = transformers.AutoTokenizer.from_pretrained(batchlab.TINY_BERT, padding_side="left")
    corpus = batchlab.load_corpus(name)
    train, validation = (encoded(name, split, tokenizer) for split in corpus.values())
    kind = {"entities": "ForTokenClassification", "prose": "ForLanguageModeling"}.get(
        name, "WithPadding"
    )
    collator = getattr(transformers, f"DataCollator{kind}")(tokenizer)

    def ours(**options):
        return batchlab.Batches(train, pad_id=0, **options)

    shuffled = ours(batch_size=32)
    pipelines = {
        "shuffled": shuffled,
        "bucketed": ours(batch_size=32, order="bucketed"),
        "token budget": ours(max_tokens=1024, order="bucketed"),
        "packed": ours(batch_size=8, layout="packed", row_length=128),
        "for ever in tf.data": batchlab.to_tf_dataset(ours(batch_size=32)).repeat(),
        "for ever in a generator": (batch for _ in itertools.count() for batch in shuffled),
        "padded on the left": DataLoader(train, 32, shuffle=True, collate_fn=collator),
    }
    if name == "prose":
        windows = batchlab.MaskedLMBatches(
            corpus["train"]["text"], tokenizer, batch_size=16, length=64
        )
        pipelines |= {
            "windows": windows,
            "windows in Keras": batchlab.to_tf_dataset(windows).repeat(),
        }
    held_out = batchlab.Batches(validation, pad_id=0, batch_size=64, order="sequential")
    classes = {"intents": 77, "entities": 13, "prose": None}.get(name, 2)
    for way, pipeline in pipelines.items():
        report = batchlab.audit(pipeline, tokenizer, validation=held_out, num_labels=classes)
        assert not report.codes, f"{way}: {report}"
    if classes and classes > 2:  # with one label, the model would be a regression
        assert batchlab.audit(shuffled, tokenizer, num_labels=classes - 1).codes == {"label-range"}
