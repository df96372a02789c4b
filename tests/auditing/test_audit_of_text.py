"""The codes about tokens and targets, each beside its corrected twin, through stock collators."""

import copy
import random
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithFlattening,
    DataCollatorWithPadding,
)

import batchlab
from batchlab import Batches, audit, encode_chats
from families import small_model

CHECKPOINTS = {
    "bert": batchlab.TINY_BERT,
    "gpt2": "openai-community/gpt2",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google-t5/t5-small",
}
WORDS = ["red", "boat", "we", "saw", "under", "seven", "old", "tree", "and", "ran", "home", "cat"]
RANDOM = random.Random(0)
QUESTIONS, ANSWERS = (
    [" ".join(RANDOM.choices(WORDS, k=RANDOM.randint(3, 30))) for _ in range(48)] for _ in range(2)
)
CHATS = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True)
]
LONG_CHATS = [one + other for one, other in zip(CHATS, CHATS[::-1], strict=True)]
TAGS = ["O", "B-place", "I-place"]


@cache
def load(name, **options):
    borrowed = {"pad_token": "<|endoftext|>"} if name == "gpt2" else {}
    return AutoTokenizer.from_pretrained(CHECKPOINTS[name], **borrowed | options)


def loader(columns, collator, size=8):
    options = {"shuffle": True, "generator": torch.Generator().manual_seed(0)}
    return DataLoader(Dataset.from_dict(dict(columns)), size, collate_fn=collator, **options)


def look(name, columns, collator=DataCollatorForSeq2Seq, change=dict, **options):
    tokenizer = load(name) if isinstance(name, str) else name
    collate = collator(tokenizer)
    return audit(loader(columns, lambda rows: change(collate(rows))), tokenizer, **options)


def decoder(family, name="gpt2", **options):
    sizes = {"vocab_size": len(load(name)), "max_position_embeddings": 256}
    return small_model(family, "causal_lm", **sizes | options)


def texts(end="<|endoftext|>", start="", tokenizer=None):
    ids = (tokenizer or load("gpt2"))([start + text + end for text in QUESTIONS])["input_ids"]
    return {"input_ids": ids, "labels": ids}


def chats(conversations=CHATS, limit=None, **options):
    columns = encode_chats(conversations, load("chat"), max_length=256, **options)
    return {name: [row[:limit] for row in rows] for name, rows in columns.items()}


def pairs(**options):
    return load("t5")(QUESTIONS, text_target=ANSWERS, **options)


def classified(sentences=QUESTIONS, tokenizer="bert", label=lambda n: n % 2, **options):
    columns = {**load(tokenizer)(sentences, **options), "label": list(map(label, range(48)))}
    return look("bert", columns, DataCollatorWithPadding, ignore="wrong-mask")


def without(name):
    return lambda batch: {key: value for key, value in batch.items() if key != name}


def language_modeling(tokenizer):
    return DataCollatorForLanguageModeling(tokenizer, mlm=False)


def flattening(**options):
    return lambda _: DataCollatorWithFlattening(**options)


def shifted(batch):
    return {k: v[:, 1:] if k == "labels" else v[:, :-1] for k, v in batch.items()}


def as_keras(batch):
    features = {"token_ids": batch["input_ids"], "padding_mask": batch["attention_mask"]}
    return features, batch["labels"].clamp(min=0), batch["labels"] != -100


def stock_mask():
    options = {"return_assistant_tokens_mask": True}
    encoded = load("chat").apply_chat_template(CHATS, **options)
    rows = zip(encoded["input_ids"], encoded["assistant_masks"], strict=True)
    labels = [np.where(mask, ids, -100).tolist() for ids, mask in rows]
    return {"input_ids": encoded["input_ids"], "labels": labels}


def first_prompt_masked():
    columns = chats(LONG_CHATS)
    started = (np.cumsum(np.array(labels) != -100) > 0 for labels in columns["labels"])
    rows = zip(started, columns["input_ids"], strict=True)
    return columns | {"labels": [np.where(begun, ids, -100).tolist() for begun, ids in rows]}


def ends_masked(columns, end):
    return {**columns, "labels": [[-100 if n == end else n for n in x] for x in columns["labels"]]}


def with_start(text):
    tokenizer = load("gpt2", add_bos_token=True, bos_token="<s>")
    return look(tokenizer, texts(start=text, tokenizer=tokenizer))


def prompts(side, name="gpt2", **options):
    columns, tokenizer = load(name)(QUESTIONS), load(name, padding_side=side)
    return look(tokenizer, columns, DataCollatorWithPadding, task="generate", **options)


def on_the_left(family):
    tokenizer, ignore = load("gpt2", padding_side="left"), ["batch-changes-output"]
    return look(tokenizer, texts(), model=decoder(family), ignore=ignore)


def with_added_token(resize):
    tokenizer, model = copy.deepcopy(load("gpt2")), decoder("gpt2")
    tokenizer.add_tokens(["<answer>"])
    if resize:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return look(tokenizer, texts(start="<answer>", tokenizer=tokenizer), model=model)


def entities(later, name="bert"):
    tokenizer = load(name, add_prefix_space=True) if name == "gpt2" else load(name)
    sentences = [[*text.split(), "Zanzibarville", "Harbour"] for text in QUESTIONS]
    encoded, labels = tokenizer(sentences, is_split_into_words=True), []
    for row, words in enumerate(sentences):
        tags, word_ids = [0] * (len(words) - 2) + [1, 2], encoded.word_ids(row)
        labels.append(
            [
                -100 if word is None else later(tags[word]) if word == before else tags[word]
                for before, word in zip([None, *word_ids], word_ids, strict=False)
            ]
        )
    columns = {**encoded, "labels": labels}
    return look(tokenizer, columns, DataCollatorForTokenClassification, label_names=TAGS)


def decoder_reads(steps):
    def change(batch):
        read = torch.nn.functional.pad(batch["labels"].clamp(min=0), (steps, -steps))
        return {**batch, "decoder_input_ids": read}

    return look("t5", pairs(), change=change)


def t5_padded_with(label, width=None):
    padding = {"padding": "max_length", "max_length": width} if width else {}

    def collator(tokenizer):
        return DataCollatorForSeq2Seq(tokenizer, label_pad_token_id=label, **padding)

    return look("t5", pairs(), collator, ignore="padding-waste")


def twins(run, faulty, corrected):
    return lambda: run(faulty), lambda: run(corrected)


def right_text():
    return look("gpt2", texts())


def right_chats():
    return look("chat", chats(LONG_CHATS))


def right_pairs():
    return look("t5", pairs())


TWINS = {
    "no-targets from the stock mask": (lambda: look("chat", stock_mask()), right_chats),
    "no-targets after a cut": twins(
        lambda n: look("chat", chats(limit=n), ignore=["truncated", "stop-token-untrained"]), 50, 70
    ),
    "stop-token-untrained absent": (lambda: look("gpt2", texts(end="")), right_text),
    "stop-token-untrained as padding": (
        lambda: look("gpt2", without("labels")(texts()), language_modeling),
        right_text,
    ),
    "stop-token-untrained in chats": (lambda: look("chat", ends_masked(chats(), 2)), right_chats),
    "stop-token-untrained in T5": (lambda: look("t5", ends_masked(pairs(), 1)), right_pairs),
    "prompt-in-loss": twins(lambda x: look("chat", chats(train_on=x)), "all", "last"),
    "prompt-in-loss later": (lambda: look("chat", first_prompt_masked()), right_chats),
    "doubled-special": twins(with_start, "<s>", ""),
    "doubled-special in BERT": twins(lambda x: classified([x + q for q in QUESTIONS]), "[CLS]", ""),
    "shifted-labels": twins(lambda x: look("gpt2", texts(), change=x), shifted, dict),
    "shifted-labels in Keras": twins(
        lambda x: look("gpt2", texts(), change=lambda batch: as_keras(x(batch))), dict, shifted
    ),
    "shifted-labels in T5": twins(decoder_reads, 0, 1),
    "padding-side": twins(prompts, "right", "left"),
    "padding-side but not for T5": twins(lambda name: prompts("right", name), "gpt2", "t5"),
    "padding-side in training": twins(on_the_left, "gpt2", "llama"),
    "token-range": twins(with_added_token, False, True),
    "token-range by the tokenizer": twins(
        lambda n: look("gpt2", {"input_ids": [[n, *x] for x in texts()["input_ids"]]}), 60000, 6
    ),
    "too-long": twins(
        lambda n: look("gpt2", texts(), model=decoder("gpt2", max_position_embeddings=n)), 30, 31
    ),
    "too-long by the tokenizer": twins(
        lambda n: look(load("gpt2", model_max_length=n), texts()), 30, 31
    ),
    "truncated chats": twins(lambda n: look("chat", chats(limit=n)), 76, 256),
    "truncated answers": twins(
        lambda n: look("t5", {**pairs(), "labels": pairs(truncation=True, max_length=n).labels}),
        20,
        64,
    ),
    "unknown-tokens": twins(lambda x: classified([q + x for q in QUESTIONS]), " ሰላም ዓለም", " да"),
    "wrong-tokenizer": twins(lambda name: classified(tokenizer=name), "t5", "bert"),
    "wrong-tokenizer for one that adds nothing": twins(
        lambda name: audit(
            loader(load(name)(QUESTIONS), DataCollatorWithPadding(load(name))),
            load("gpt2"),
            ignore="wrong-mask",
        ),
        "bert",
        "gpt2",
    ),
    "wrong-tokenizer without special tokens": twins(
        lambda x: classified(add_special_tokens=x), False, True
    ),
    "split-entities": twins(entities, lambda tag: tag, lambda tag: -100),
    "split-entities by bytes": twins(
        lambda later: entities(later, "gpt2"), lambda tag: tag, lambda tag: tag and 2
    ),
    "labels-on-padding in T5": twins(t5_padded_with, 0, -100),
    "labels-on-padding at equal widths": twins(lambda n: t5_padded_with(n, 48), 0, -100),
    "label-range NaN": twins(lambda x: classified(label=lambda n: n / 7 if n else x), np.nan, 0.5),
    "label-range of tokens": twins(
        lambda n: look("t5", {**pairs(), "labels": [[n, *x] for x in pairs().labels]}), 40000, 40
    ),
    "packing-leak": twins(
        lambda x: look("gpt2", texts(), flattening(return_position_ids=x)), False, True
    ),
    "packing-leak in chats": twins(
        lambda x: look("chat", chats(LONG_CHATS), flattening(return_position_ids=x)), False, True
    ),
    "packing-leak by a mask of ones": twins(
        lambda change: look("gpt2", texts(), flattening(), change),
        lambda batch: batch | {"attention_mask": torch.ones_like(batch["input_ids"])},
        dict,
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_fault_gives_its_code_alone_and_its_twin_none(name):
    faulty, corrected = (run() for run in TWINS[name])
    assert (faulty.codes, corrected.codes) == ({name.split()[0]}, set()), (faulty, corrected)
    assert faulty.ok == name.startswith("prompt-in-loss")


def from_trl(folder, rows, **settings):
    from trl import SFTConfig, SFTTrainer

    model = decoder("llama", "chat")
    options = {"use_cpu": True, "bf16": False, "per_device_train_batch_size": 4, "max_length": 128}
    arguments = SFTConfig(folder, report_to="none", **options | settings)
    trainer = SFTTrainer(model, arguments, train_dataset=rows, processing_class=load("chat"))
    batches = trainer.get_train_dataloader()
    # The trainer turns the cache off in each call.
    return audit(batches, load("chat"), model=decoder("llama", "chat", use_cache=False))


@pytest.mark.parametrize(
    ("settings", "codes"),
    [
        ({}, set()),
        ({"packing": True}, set()),
        ({"packing": True, "pad_to_multiple_of": 16}, set()),
        ({"padding_free": True, "max_length": None}, set()),
        ({"completion_only_loss": False}, {"prompt-in-loss"}),
        ({"packing": True, "completion_only_loss": False}, {"prompt-in-loss"}),
        ({"max_length": 76}, {"truncated"}),
    ],
)
@pytest.mark.slow
def test_pipelines_from_trl(settings, codes, tmp_path):
    rows = Dataset.from_list([{"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS])
    report = from_trl(tmp_path, rows, **settings)
    assert report.codes == codes, report


def test_trls_collator_on_several_packed_rows():
    from trl import pack_dataset
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling as TrlCollator

    for name, columns in {"gpt2": texts(), "chat": chats()}.items():
        packed = pack_dataset(Dataset.from_dict(columns), 100)[:]
        report = audit(loader(packed, TrlCollator(load(name).pad_token_id), 3), load(name))
        assert not report.codes and "48 examples" in report.read, report


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_right_pipelines_pass_with_the_model(family):
    model = decoder(family, use_cache=False)
    options = {"return_flash_attn_kwargs": True, "return_seq_idx": True}
    for collator in (flattening(), flattening(**options)):
        report = look("gpt2", texts(), collator, model=model)
        assert not report.codes and "packing-leak" not in str(report.unchecked), report
        assert "use_cache=False" in str(look("gpt2", texts(), collator).unchecked)
    assert not prompts("left", model=model).codes
    rows = Dataset.from_dict(texts())
    for layout in ({}, {"layout": "packed", "row_length": 64}, {"layout": "flat"}):
        batches = Batches(rows, tokenizer=load("gpt2"), batch_size=4, **layout)
        assert not audit(batches, load("gpt2"), model=model).codes, layout


def test_t5_of_equal_widths_passes_with_the_model():
    sizes = {"d_model": 16, "d_ff": 24, "d_kv": 8, "num_layers": 1, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    for given in (None, model):

        def collator(tokenizer, given=given):
            return DataCollatorForSeq2Seq(tokenizer, given, padding="max_length", max_length=36)

        assert not look("t5", pairs(), collator, model=model).codes
    assert not prompts("right", "t5", model=model).codes


def test_windows_of_running_text_are_neither_cut_nor_leaking():
    for end in ("", "<|endoftext|>"):
        stream = [number for row in texts(end)["input_ids"] for number in row]
        windows = [stream[at : at + 24] for at in range(0, len(stream), 24)]
        assert not look("gpt2", {"input_ids": windows, "labels": windows}).codes


def test_one_long_chat_a_batch_is_no_flattened_row():
    collator = DataCollatorWithFlattening(return_position_ids=False)
    assert not audit(loader(chats(LONG_CHATS), collator, 1), load("chat")).codes


def test_our_batches_for_keras_and_for_generation(tf):
    gpt2, rows = load("gpt2"), Dataset.from_dict(texts())
    for_keras = batchlab.to_tf_dataset(Batches(rows, tokenizer=gpt2, batch_size=8))
    assert not audit(for_keras, gpt2).codes
    options = {"tokenizer": gpt2, "batch_size": 8, "task": "generate", "order": "sequential"}
    assert not audit(Batches(Dataset.from_dict(dict(gpt2(QUESTIONS))), **options), gpt2).codes


def test_label_names_give_the_number_of_labels():
    columns = {**load("bert")(QUESTIONS), "label": [n % 3 for n in range(48)]}
    for names, codes in [("ab", {"label-range"}), ("abc", set())]:
        assert look("bert", columns, DataCollatorWithPadding, label_names=[*names]).codes == codes
    with pytest.raises(ValueError, match="not a list of names"):
        look("bert", columns, DataCollatorWithPadding, label_names="abc")


def test_positions_are_counted_once_and_the_lesson_suits_the_task():
    batch = pairs(padding=True, return_tensors="np")
    (finding,) = audit([batch], load("t5")).findings
    assert finding.evidence.startswith(f"{(batch['labels'] == 0).sum():,} padding positions")
    assert finding.lesson == "19"
