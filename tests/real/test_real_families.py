"""One real checkpoint a family, on real messages: every layout against each example alone."""

import pytest
import torch
import transformers
from datasets import Dataset

import batchlab
from families import HEADS, assert_like_alone, one_batch, with_lora

CHECKPOINTS = {
    batchlab.TINY_BERT: "classify",
    "distilbert/distilbert-base-uncased": "classify",
    "FacebookAI/roberta-base": "classify",
    "distilbert/distilgpt2": "causal_lm",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "causal_lm",
}
PACKED = {"layout": "packed", "row_length": 48}


@pytest.mark.parametrize(("checkpoint", "task"), CHECKPOINTS.items())
def test_a_real_checkpoint(checkpoint, task):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    messages = batchlab.load_corpus("intents")["train"].shuffle(seed=0)[:5]
    ids = tokenizer(messages["text"], truncation=True, max_length=24)["input_ids"]
    if task == "causal_lm":
        ids = [[*row, tokenizer.eos_token_id] for row in ids]
    rows = Dataset.from_dict(
        {"input_ids": ids, "labels": ids if task == "causal_lm" else messages["label"]}
    )
    torch.manual_seed(0)
    kind = getattr(transformers, f"AutoModelFor{HEADS[task]}")
    model, pad = (
        kind.from_pretrained(checkpoint, num_labels=77, dtype="float32"),
        tokenizer.pad_token_id,
    )

    assert_like_alone(model, task, rows, one_batch(rows, pad, **PACKED), pad, 1e-3)
    told = one_batch(rows, pad, model=model, **PACKED)
    ones = told | {"attention_mask": (told["input_ids"] != pad).long()}
    for precision in (torch.float32, torch.bfloat16):
        model.to(precision)
        assert batchlab.audit([told], tokenizer, model=model).ok
        assert "batch-changes-output" in batchlab.audit([ones], tokenizer, model=model).codes
    model = with_lora(model.float(), task).eval()
    for layout in (PACKED, {"padding_side": "left"}):
        assert_like_alone(model, task, rows, one_batch(rows, pad, **layout), pad, 1e-3)
