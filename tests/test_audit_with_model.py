"""The checks that run the model, each beside its mended twin."""

import copy
import re

import pytest
import torch
import transformers

import batchlab
from batchlab import Batches, audit
from batchlab.batch.special_tokens import SpecialTokens
from families import LAYOUTS, PAD, examples, logits_alone, small_model, tasks_of
from support import random_lengths

TOKENS = SpecialTokens(PAD, pad_may_be_text=False, all=frozenset([PAD]))
LEFT, PACKED = LAYOUTS["left"], LAYOUTS["packed"]
LENGTHS = [n + 1 for n in random_lengths(24, 8)]


def batches_for(task, change=dict, **options):
    rows = examples(task, LENGTHS)
    return [change(batch) for batch in Batches(rows, pad_id=PAD, batch_size=4, **options)]


def look(model, batches):
    return audit(batches, TOKENS, model=model, training=False)


def evidence(report, code="batch-changes-output"):
    return next(finding.evidence for finding in report.findings if finding.code == code)


def without(name):
    return lambda batch: {key: value for key, value in batch.items() if key != name}


def with_mask(make):
    return lambda batch: batch | {"attention_mask": make(batch)}


def two_way(batch):
    blocked = batch["attention_mask"]
    return blocked.clip(min=blocked.swapaxes(2, 3))


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "gpt2", "llama"])
def test_batches_that_were_told_the_model_raise_no_alarm(family, lora):
    for task in ("classify", "tag", tasks_of(family)[-1]):
        model = small_model(family, task, lora)
        for layout in ({}, PACKED, *[LEFT] * (task != "classify")):
            report = look(model, batches_for(task, model=model, **layout))
            assert not report.codes and "differ by at most" in str(report), (task, layout)


@pytest.mark.parametrize(
    ("family", "task", "change", "layout", "cause"),
    [
        ("bert", "classify", without("attention_mask"), {}, "no attention mask"),
        ("bert", "tag", with_mask(lambda b: b["input_ids"] * 0 + 1), {}, "mask disagrees"),
        ("bert", "tag", with_mask(lambda b: (b["input_ids"] != PAD) * 1), PACKED, "each other"),
        ("bert", "classify", without("position_ids"), PACKED, "count from 0"),
        ("roberta", "classify", dict, PACKED, "count from 2"),
        ("gpt2", "causal_lm", without("position_ids"), LEFT, "count from 0"),
        ("bert", "classify", dict, LEFT, "head reads another token"),
        ("llama", "tag", dict, PACKED, "see later ones"),
        ("convbert", "tag", dict, {}, "whatever the mask says"),
    ],
)
def test_a_fault_is_found_with_its_cause(family, task, change, layout, cause):
    report = look(small_model(family, task), batches_for(task, change, **layout))
    assert cause in evidence(report) and not report.ok


def test_rotary_positions_may_be_shifted_and_only_eager_attention_minds_booleans():
    assert look(
        small_model("llama", "causal_lm"), batches_for("causal_lm", without("position_ids"), **LEFT)
    ).ok
    booleans = batches_for("tag", with_mask(lambda b: b["attention_mask"] == 0), **PACKED)
    assert look(small_model("bert", "tag"), booleans).ok
    eager = small_model("bert", "tag", attn_implementation="eager")
    assert "boolean mask" in evidence(look(eager, booleans))


def test_a_decoders_classifier_whose_config_has_another_pad_id():
    model = small_model("gpt2", "classify", pad_token_id=0)
    batches = batches_for("classify")[:1]
    rows = {"input_ids": [ids[ids != PAD].tolist() for ids in batches[0]["input_ids"]]}
    together = model(**{k: torch.tensor(v) for k, v in batches[0].items()}).logits
    gap = (together - torch.stack(logits_alone(model, rows))).abs().max().item()
    found = evidence(look(model, batches))
    assert "head reads another token" in found
    assert float(re.search(r"≈ (\S+)", found)[1]) == pytest.approx(gap, rel=0.05)


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
def test_seeing_the_future_in_every_precision(kind):
    model = small_model("gpt2", "causal_lm").to(kind)
    assert not look(model, batches_for("causal_lm", **PACKED)).codes
    report = look(model, batches_for("causal_lm", with_mask(two_way), **PACKED))
    assert report.codes == {"sees-future", "batch-changes-output"}


def test_an_encoder_under_a_causal_head_sees_the_future_even_alone():
    batches = batches_for("causal_lm")
    assert look(small_model("bert", "causal_lm"), batches).codes == {"sees-future"}
    assert look(small_model("bert", "causal_lm", is_decoder=True), batches).ok


@pytest.mark.parametrize("masked", [False, True])
def test_a_module_of_ones_own(masked):
    class MeanPooling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = small_model("bert", "classify").bert

        def forward(self, input_ids, attention_mask):
            hidden = self.body(input_ids, attention_mask).last_hidden_state
            weights = attention_mask[..., None] if masked else torch.ones_like(hidden)
            return (hidden * weights).sum(1) / weights.sum(1)

    assert look(MeanPooling(), batches_for("classify")).ok == masked


def test_multiple_choice_a_bare_body_and_an_encoder_decoder():
    config = small_model("bert", "classify").config
    choices = batches_for(
        "classify", lambda b: {k: b[k].reshape(2, 2, -1) for k in b if k != "labels"}
    )
    small = {"vocab_size": 60, "d_model": 16, "d_ff": 24, "d_kv": 8, "num_layers": 1}
    t5 = transformers.T5ForConditionalGeneration(
        transformers.T5Config(**small, decoder_start_token_id=1)
    )
    for model, batches in [
        (transformers.BertForMultipleChoice(config), choices),
        (transformers.BertModel(config), batches_for("classify")),
        (t5, batches_for("masked_lm")),
    ]:
        assert look(model, batches).ok
        unmasked = list(map(without("attention_mask"), batches))
        assert look(model, unmasked).codes == {"missing-mask", "batch-changes-output"}


def test_a_keras_model(tf):
    model = batchlab.load_keras_classifier(batchlab.TINY_BERT, 3)
    assert look(model, batches_for("classify")[:1]).ok
    assert "count from 0" in evidence(
        look(model, batches_for("classify", without("position_ids"), **LEFT)[:1])
    )


def test_the_model_is_left_as_it_was():
    model, batches = small_model("bert", "classify").train(), batches_for("classify")
    model.bert.embeddings.eval()
    batchlab.torch_loss(model, batches[0]).backward()

    def state():
        gradients = [weight.grad for weight in model.parameters()]
        return copy.deepcopy([model.state_dict(), gradients, [m.training for m in model.modules()]])

    before = state()
    assert look(model, batches).ok
    torch.testing.assert_close(state(), before, atol=0, rtol=0)
    assert not any(part._forward_hooks for part in model.modules())


def test_the_head_gives_num_labels_and_a_model_that_cannot_run_is_named():
    model = small_model("bert", "classify", num_labels=2)
    assert look(model, batches_for("classify")).codes == {"label-range"}
    beyond = batches_for("classify", lambda b: b | {"input_ids": b["input_ids"] * 99})
    assert "token-range" in look(model, beyond).codes
    with pytest.raises(ValueError, match="could not run a batch.*IndexError"):
        audit(beyond, TOKENS, model=model, ignore="token-range")
    with pytest.raises(ValueError, match="Give the model itself"):
        look(model.config, beyond)
