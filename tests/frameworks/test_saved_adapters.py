"""A model with adapters or wrappers is saved as a plain one that predicts the same."""

import copy

import peft
import pytest
import torch
from safetensors.torch import load_file

from batchlab import load_model, prepare_for_flat, save_model
from families import small_model

IDS = torch.tensor([[7, 21, 9, 40, 33, 5]])
KINDS = {"classify": "SEQ_CLS", "tag": "TOKEN_CLS", "causal_lm": "CAUSAL_LM"}
pytestmark = pytest.mark.filterwarnings("ignore:::peft")


def base(family, task, **options):
    return small_model(family, task, vocab_size=30522, **options)


def trained(model):
    """An adapter starts as a change of nothing."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.2 * torch.randn_like(weight)
    return model


def lora(model, task, **options):
    options = {"target_modules": ["query", "q_proj", "c_attn"], **options}
    return trained(peft.get_peft_model(model, peft.LoraConfig(task_type=KINDS[task], **options)))


def save(folder, model, tokenizer, task):
    names = [] if task == "causal_lm" else ["a", "b", "c"]
    return save_model(folder / "m", model, tokenizer, task=task, label_names=names, max_length=16)


def state_of(model):
    weights = [(name, x.tolist(), x.dtype) for name, x in model.state_dict().items()]
    flags = [x.requires_grad for x in model.parameters()], [x.training for x in model.modules()]
    return weights, flags, model.config.to_dict(), str(model)


def assert_round_trip(folder, model, tokenizer, task):
    before = state_of(model.train())
    loaded = load_model(save(folder, model, tokenizer, task)).model
    assert state_of(model) == before
    expected = model.float().eval()(input_ids=IDS).logits
    torch.testing.assert_close(loaded(input_ids=IDS).logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        ("bert", "classify", {}),
        ("bert", "classify", {"modules_to_save": ["pooler"], "use_dora": True, "bias": "all"}),
        ("bert", "tag", {}),
        ("llama", "classify", {}),
        ("gpt2", "causal_lm", {}),
    ],
)
def test_lora(tmp_path, tokenizer, family, task, options):
    assert_round_trip(tmp_path, lora(base(family, task), task, **options), tokenizer, task)


@pytest.mark.parametrize(
    ("options", "still_tied"),
    [
        ({}, True),
        ({"target_modules": ["lm_head"]}, False),
        ({"target_modules": ["embed_tokens"]}, False),
        ({"modules_to_save": ["lm_head"]}, False),
        ({"modules_to_save": ["embed_tokens"]}, False),
        ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ({"trainable_token_indices": [7, 9]}, True),
    ],
)
def test_tied_weights(tmp_path, tokenizer, options, still_tied):
    model = lora(base("llama", "causal_lm", tie_word_embeddings=True), "causal_lm", **options)
    assert_round_trip(tmp_path, model, tokenizer, "causal_lm")
    assert ("lm_head.weight" not in load_file(tmp_path / "m" / "model.safetensors")) == still_tied


def with_added_adapter(model):
    model.add_adapter(peft.LoraConfig(target_modules=["query"], modules_to_save=["classifier"]))
    return trained(model)


def with_second_adapter_active(model):
    model = lora(model, "classify")
    model.add_adapter("second", copy.deepcopy(model.active_peft_config))
    model.set_adapter("second")
    return trained(model)


def already_merged(model):
    (model := lora(model, "classify")).merge_adapter()
    return model


OTHER_WAYS = {
    "add_adapter": with_added_adapter,
    "two adapters": with_second_adapter_active,
    "merged": already_merged,
    "inner model": lambda model: lora(model, "classify").get_base_model(),
    "bfloat16": lambda model: lora(model.bfloat16(), "classify"),
    "flat": lambda model: prepare_for_flat(lora(model, "classify")),
    "IA3": lambda model: trained(peft.get_peft_model(model, peft.IA3Config(task_type="SEQ_CLS"))),
}


@pytest.mark.parametrize("way", OTHER_WAYS)
def test_other_ways_to_hold_an_adapter(tmp_path, tokenizer, way):
    assert_round_trip(tmp_path, OTHER_WAYS[way](base("bert", "classify")), tokenizer, "classify")


@pytest.fixture
def process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("adapted", [False, True])
def test_wrappers_are_taken_off(tmp_path, tokenizer, process_group, adapted):
    model = lora(base("bert", "tag"), "tag") if adapted else base("bert", "tag")
    parallel = torch.nn.parallel.DistributedDataParallel if adapted else torch.nn.DataParallel
    wrapped = torch.compile(parallel(torch.compile(model, backend="eager")), backend="eager")
    loaded = load_model(save(tmp_path, wrapped, tokenizer, "tag")).model
    expected = model.eval()(input_ids=IDS.to(model.device)).logits.cpu()
    torch.testing.assert_close(loaded(input_ids=IDS).logits, expected, atol=1e-3, rtol=1e-3)


def test_an_adapter_that_cannot_be_merged_is_refused(tmp_path, tokenizer):
    def refused(model, cause):
        with pytest.raises(ValueError, match=f"cannot be merged.*{cause}.*save_pretrained"):
            save(tmp_path, model, tokenizer, "causal_lm")
        assert not list(tmp_path.iterdir())

    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    refused(peft.get_peft_model(base("llama", "causal_lm"), prompt), "prompt tuning")
    refused(lora(base("llama", "causal_lm"), "causal_lm", alora_invocation_tokens=[7]), "aLoRA")
    model = lora(base("llama", "causal_lm"), "causal_lm")
    with model.disable_adapter():
        refused(model, "changes the outputs")


def test_an_adapter_that_was_saved_alone_names_the_way_to_a_whole_model(tmp_path, tokenizer):
    (model := lora(base("bert", "tag"), "tag")).save_pretrained(tmp_path / "old")
    with pytest.raises(ValueError, match="without its base model.*PeftModel.from_pretrained"):
        load_model(tmp_path / "old")
    again = peft.PeftModel.from_pretrained(base("bert", "tag"), tmp_path / "old")
    loaded = load_model(save(tmp_path, again, tokenizer, "tag")).model
    expected = model.eval()(input_ids=IDS).logits
    torch.testing.assert_close(loaded(input_ids=IDS).logits, expected, atol=1e-3, rtol=1e-3)


def test_keras_lora(tmp_path, tokenizer, tf):
    from frameworks.test_saved_models import alone, tiny_keras

    model = tiny_keras(tagger=False)
    (head := model.layers[-1]).enable_lora(2)
    head.lora_kernel_b.assign(tf.ones_like(head.lora_kernel_b))
    loaded = load_model(save(tmp_path, model, tokenizer, "classify")).model
    torch.testing.assert_close(alone(loaded, tokenizer, "a"), alone(model, tokenizer, "a"))
