"""Family by task by layout: what each example gives alone, or a refusal that names the cause."""

import pytest
import torch
import transformers
from datasets import Dataset

import batchlab
from batchlab import Batches
from batchlab.models.tables import FAMILIES
from families import (
    DECODERS,
    LAYOUTS,
    PAD,
    SIZES,
    assert_like_alone,
    examples,
    logits_alone,
    loss_alone,
    one_batch,
    small_model,
    tasks_of,
)

UNDER_LORA = ["bert", "distilbert", "roberta", "gpt2", "llama"]
CASES = [(family, False) for family in FAMILIES] + [(family, True) for family in UNDER_LORA]
PACKED = LAYOUTS["packed"]


@pytest.mark.parametrize(
    ("family", "lora", "task"), [(*case, task) for case in CASES for task in tasks_of(case[0])]
)
def test_logits_loss_and_gradients(family, lora, task):
    model, rows = small_model(family, task, lora), examples(task)
    for name, layout in LAYOUTS.items():
        assert_like_alone(model, task, rows, one_batch(rows, **layout))
        per_example = task in ("classify", "multi_label", "regress")
        if name == "left" and per_example and family not in DECODERS:
            with pytest.raises(ValueError, match="first column.*padding_side='right'"):
                one_batch(rows, model=model, **layout)
            continue
        told = one_batch(rows, model=model if lora else model.config, **layout)
        assert_like_alone(model, task, rows, told)
        if name == "flat":
            batchlab.prepare_for_flat(model)
        if not (name == "packed" and per_example):  # the model's own call is right too
            expected = loss_alone(task, logits_alone(model, rows), rows)
            torch.testing.assert_close(model(**told).loss, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "llama"])
def test_eager_attention_and_half_precision(family):
    task = tasks_of(family)[-1]
    rows, model = examples(task), small_model(family, task, attn_implementation="eager")
    assert_like_alone(model, task, rows, one_batch(rows, **PACKED))
    assert_like_alone(model, task, rows, one_batch(rows, layout="flat"))
    assert model.config._attn_implementation == "eager"
    exact = batchlab.torch_loss(model, one_batch(rows)).item()
    for kind in (torch.float16, torch.bfloat16):
        for layout in (PACKED, LAYOUTS["flat"]):
            loss = batchlab.torch_loss(model.to(kind), one_batch(rows, **layout))
            assert loss.item() == pytest.approx(exact, rel=0.02)


def test_an_unlisted_decoders_config_is_enough_for_left_padding():
    model, rows = small_model("opt", "causal_lm"), examples("causal_lm")
    expected = loss_alone("causal_lm", logits_alone(model, rows), rows)
    batch = one_batch(rows, model=model.config, padding_side="left")
    torch.testing.assert_close(model(**batch).loss, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["albert", "opt", "convbert"])
def test_an_unlisted_family_cannot_be_packed_from_its_config_alone(family):
    config = small_model(family, "classify").config
    for layout in (PACKED, LAYOUTS["flat"]):
        with pytest.raises(ValueError, match="known from their config.*give the model itself"):
            one_batch(examples("classify"), model=config, **layout)


def test_a_head_of_ones_own_is_not_taken_for_the_stock_one():
    class MeanPooling(transformers.BertForSequenceClassification):
        def forward(self, input_ids, attention_mask=None):
            mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            hidden = self.bert(input_ids, mask).last_hidden_state * mask[..., None]
            logits = self.classifier(hidden.sum(1) / mask.sum(1, keepdim=True))
            return transformers.modeling_outputs.SequenceClassifierOutput(logits=logits)

    model, rows = MeanPooling(small_model("bert", "classify").config).eval(), examples("classify")
    for layout in LAYOUTS.values():
        assert_like_alone(model, "classify", rows, one_batch(rows, **layout))
    with pytest.raises(ValueError, match="MeanPooling cannot take flat rows.*forward of its own"):
        batchlab.prepare_for_flat(model)


def test_a_decoders_classifier_finds_the_last_token_whatever_the_pad_id():
    model, rows = small_model("gpt2", "classify"), examples("classify")
    ended = rows.map(lambda ids: {"input_ids": [*ids, PAD]}, input_columns="input_ids")
    for layout in LAYOUTS.values():
        assert_like_alone(model, "classify", rows, one_batch(rows, pad_id=0, **layout))
        assert_like_alone(model, "classify", ended, one_batch(ended, **layout))
    model.config.pad_token_id = None
    with pytest.raises(ValueError, match="config.pad_token_id = tokenizer.pad_token_id"):
        batchlab.torch_logits(model, one_batch(rows))


def test_a_decoders_packed_batch_is_causal_without_being_told():
    model, rows = small_model("gpt2", "causal_lm"), examples("causal_lm")
    packed, padded = (model(**one_batch(rows, **x)).loss for x in (PACKED, {}))
    torch.testing.assert_close(packed, padded)


def test_padding_without_a_mask_is_known_by_the_models_pad_id():
    model, rows = small_model("roberta", "classify"), examples("classify")
    batch = one_batch(rows)
    del batch["attention_mask"]
    assert_like_alone(model, "classify", rows, batch)


def test_only_the_targets_go_through_a_language_models_head():
    for family, task, targets in [("roberta", "masked_lm", 22), ("gpt2", "causal_lm", 15)]:
        model, seen = small_model(family, task), []
        batchlab.torch_loss(model, one_batch(examples(task)))  # the probe runs only this once
        model.lm_head.register_forward_hook(lambda *call, seen=seen: seen.append(call[2].shape))
        batchlab.torch_loss(model, one_batch(examples(task)))
        assert seen == [(1, targets, SIZES["vocab_size"])]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_generating_in_a_batch_gives_what_each_prompt_gives_alone(family):
    model, rows = small_model(family, "causal_lm"), examples("causal_lm").remove_columns("labels")
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    together = model.generate(**one_batch(rows, task="generate", model=model), **options)
    alone = [model.generate(torch.tensor([ids]), **options)[0, -4:] for ids in rows["input_ids"]]
    assert together[:, -4:].tolist() == torch.stack(alone).tolist()


@pytest.mark.parametrize("side", ["right", "left"])
def test_an_encoder_decoder(side):
    torch.manual_seed(0)
    config = transformers.T5Config(**SIZES, d_kv=8, d_ff=24, decoder_start_token_id=PAD)
    model = transformers.T5ForConditionalGeneration(config).eval()
    columns = {"input_ids": [[5, 6, 7], [8]], "labels": [[9], [10, 11, 12]]}
    batch = one_batch(Dataset.from_dict(columns), task="seq2seq", padding_side=side)
    assert batch["labels"].tolist() == [[9, -100, -100], [10, 11, 12]]
    losses = [
        model(torch.tensor([ids]), labels=torch.tensor([labels])).loss * len(labels)
        for ids, labels in zip(*columns.values(), strict=True)
    ]
    torch.testing.assert_close(batchlab.torch_loss(model, batch), sum(losses) / 4)
    assert (
        Batches(Dataset.from_dict(columns), pad_id=1, batch_size=1, model=model).task == "seq2seq"
    )


def test_multiple_choice():
    model = transformers.BertForMultipleChoice(small_model("bert", "classify").config).eval()
    batch = one_batch(examples("classify").select(range(6)).remove_columns("labels"))
    batch = {k: x.reshape(2, 3, -1) for k, x in batch.items()} | {"labels": torch.tensor([2, 0])}
    torch.testing.assert_close(batchlab.torch_loss(model, batch), model(**batch).loss)


@pytest.mark.parametrize(
    ("family", "head", "task", "message"),
    [
        ("bert", "classify", "tag", "'tag', and this BertForSequenceClassification does"),
        ("bert", "tag", "classify", "'classify', and this|a label for each token"),
        ("bert", "causal_lm", "causal_lm", "is not causal"),
        ("bert", "classify", "regress", "num_labels=1"),
        ("bert", "regress", "multi_label", "num_labels|labels of shape"),
    ],
)
def test_labels_that_do_not_fit_the_head_are_refused(family, head, task, message):
    model, rows = small_model(family, head), examples(task)
    with pytest.raises(ValueError, match=message):
        batchlab.torch_loss(model, one_batch(rows))
    with pytest.raises(ValueError, match=message):
        batchlab.torch_loss(model, one_batch(rows, model=model))


def test_a_row_longer_than_the_models_positions_is_refused():
    model = small_model("roberta", "classify")
    assert one_batch(examples("classify", [38]), model=model)["input_ids"].shape == (1, 38)
    with pytest.raises(ValueError, match="39 tokens, and Roberta.* takes 38"):
        one_batch(examples("classify", [39]), model=model)
    with pytest.raises(ValueError, match="max_length=38"):
        batchlab.torch_logits(model, one_batch(examples("classify", [39])))
    with pytest.raises(ValueError, match="Give the model itself"):
        batchlab.torch_logits(model.config, one_batch(examples("classify")))
