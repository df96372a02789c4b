"""Small models with random weights, and what each makes of an example alone."""

import numpy as np
import torch
import transformers
from datasets import Dataset
from torch.nn import functional

PAD, CLASSES, VOCABULARY = 1, 3, 60
LENGTHS = [5, 3, 9, 1, 3, 7, 2]  # 3 is the number of classes too, on purpose
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 40,
    "pad_token_id": PAD,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "initializer_range": 0.3,  # at the usual 0.02, a leak would hardly move the outputs
}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
GROUPED_FAMILIES = ["smollm3", "granite", "glm4", "helium", "nemotron", "arcee", "seed_oss"]
LOCAL_AND_GLOBAL = GROUPED | {
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS = {
    "num_key_value_heads": 2,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
}
DECODER_SIZES = {
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 24,
    "encoder_ffn_dim": 24,
    "init_std": 0.3,
}
EXTRA = {
    "distilbert": {"hidden_dim": 24},
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma"], GROUPED),
    **dict.fromkeys(["electra", "albert", "convbert"], {"embedding_size": 16}),  # noqa: RUF024
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16, "init_std": 0.3},
    **dict.fromkeys(GROUPED_FAMILIES, GROUPED),
    **dict.fromkeys(["gemma2", "gemma3_text", "olmo3", "cohere2", "exaone4"], LOCAL_AND_GLOBAL),
    **dict.fromkeys(["ministral", "starcoder2"], GROUPED | {"sliding_window": 4}),
    **dict.fromkeys(["mixtral", "olmoe", "qwen3_moe", "granitemoe"], EXPERTS),
    "gpt_oss": LOCAL_AND_GLOBAL | EXPERTS,
    "phi3": {"original_max_position_embeddings": 40},
    "olmo2": {"num_key_value_heads": 1},
    "cohere": {"num_key_value_heads": 1},
    "stablelm": {"num_key_value_heads": 1},
    "gptj": {"rotary_dim": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2, "cls_token_id": 2},
    "lfm2": {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},
    "falcon_h1": GROUPED | {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4},
    "rwkv": {"attention_hidden_size": 16},
    "bart": DECODER_SIZES,
    "whisper": DECODER_SIZES | {"decoder_start_token_id": 2, "begin_suppress_tokens": None},
    "cpmant": {"dim_head": 8, "dim_ff": 24, "init_std": 0.3},
}
HEADS = {
    "classify": "SequenceClassification",
    "multi_label": "SequenceClassification",
    "regress": "SequenceClassification",
    "tag": "TokenClassification",
    "masked_lm": "MaskedLM",
    "causal_lm": "CausalLM",
}
OUTPUTS = {"regress": 1, "span": 2}
DECODERS = ["gpt2", "llama", "gpt_neox", "mistral", "qwen2", "qwen3", "gemma", "phi", "opt"]
LAYOUTS = {
    "padded": {},
    "left": {"padding_side": "left"},
    "packed": {"layout": "packed", "row_length": 12},
    "flat": {"layout": "flat"},
}


def tasks_of(family):
    return [*list(HEADS)[:4], "causal_lm" if family in DECODERS else "masked_lm"]


def small_model(family, task, lora=False, **options):
    torch.manual_seed(0)
    settings = SIZES | EXTRA.get(family, {}) | {"num_labels": OUTPUTS.get(task, CLASSES)}
    config = transformers.AutoConfig.for_model(family, **settings | options)
    head = (HEADS | {"span": "QuestionAnswering"})[task]
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    return (with_lora(model, task) if lora else model).eval()


def with_lora(model, task):
    from peft import LoraConfig, get_peft_model

    kinds = {"SequenceClassification": "SEQ_CLS", "TokenClassification": "TOKEN_CLS"}
    kind = "CAUSAL_LM" if task == "causal_lm" else kinds.get(HEADS[task])
    layers = ["query", "q_lin", "c_attn", "q_proj", "query_key_value"]
    # LoRA starts as a change of nothing, unless it is told otherwise.
    options = {"init_lora_weights": False, "fan_in_fan_out": model.config.model_type == "gpt2"}
    return get_peft_model(model, LoraConfig(task_type=kind, r=2, target_modules=layers, **options))


def examples(task, lengths=LENGTHS):
    random = np.random.RandomState(0)
    ids = [random.randint(5, VOCABULARY, n).tolist() for n in lengths]

    def some(values):
        return [value if n % 3 != 2 else -100 for n, value in enumerate(values)]

    label = {
        "classify": lambda row: int(random.randint(CLASSES)),
        "multi_label": lambda row: random.randint(2, size=CLASSES).tolist(),
        "regress": lambda row: float(random.randn()),
        "tag": lambda row: some(random.randint(CLASSES, size=len(row)).tolist()),
        "masked_lm": lambda row: some(random.randint(5, VOCABULARY, len(row)).tolist()),
        "causal_lm": some,
    }[task]
    return Dataset.from_dict({"input_ids": ids, "labels": [label(row) for row in ids]})


def logits_alone(model, rows):
    return [model(input_ids=torch.tensor([ids])).logits[0] for ids in rows["input_ids"]]


def loss_alone(task, logits, rows):
    labels = [torch.tensor(label) for label in rows["labels"]]
    if task == "causal_lm":
        logits, labels = [x[:-1] for x in logits], [y[1:] for y in labels]
    if task in ("tag", "masked_lm", "causal_lm"):
        return functional.cross_entropy(torch.cat(logits), torch.cat(labels))
    logits, labels = torch.stack(logits), torch.stack(labels)
    if task == "regress":
        return functional.mse_loss(logits[:, 0], labels)
    if task == "multi_label":
        return functional.binary_cross_entropy_with_logits(logits, labels.float())
    return functional.cross_entropy(logits, labels)


def with_gradients(model, loss):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return loss, torch.autograd.grad(loss, weights, materialize_grads=True)


def one_batch(rows, pad_id=PAD, **options):
    from batchlab import Batches, to_dataloader

    batches = Batches(rows, pad_id=pad_id, batch_size=len(rows), order="sequential", **options)
    (batch,) = to_dataloader(batches)
    return batch


def assert_like_alone(model, task, rows, batch, pad_id=PAD, tolerance=1e-4):
    import batchlab

    alone, close = logits_alone(model, rows), {"atol": tolerance, "rtol": tolerance}
    logits = batchlab.torch_logits(model, batch)
    if logits.ndim == 3:
        real = batch["input_ids"] != pad_id
        if rows[0]["input_ids"][-1] == pad_id:  # the pad token also ends each example
            real[:, 1:] |= real[:, :-1].clone()
        torch.testing.assert_close(logits[real], torch.cat(alone), **close)
    else:
        torch.testing.assert_close(logits, torch.stack(alone), **close)
    expected = with_gradients(model, loss_alone(task, alone, rows))
    got = with_gradients(model, batchlab.torch_loss(model, batch))
    torch.testing.assert_close(got, expected, **close)
