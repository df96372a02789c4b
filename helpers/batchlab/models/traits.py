"""What a model needs of a batch, read from the model or from its config alone."""

import inspect
from dataclasses import dataclass
from typing import Any

from batchlab.batch.special_tokens import SpecialTokens
from batchlab.batch.tasks import PER_EXAMPLE

# The families whose rows can hold several examples, and how each numbers its positions.
# Every one is tested against its examples run alone.
FAMILIES = {
    **dict.fromkeys(["bert", "distilbert", "electra", "gpt2"], "from 0"),
    **dict.fromkeys(["roberta", "xlm-roberta", "camembert"], "after the pad id"),
    **dict.fromkeys(["llama", "gpt_neox", "mistral", "qwen2", "qwen3", "gemma", "phi"], "rotary"),
}
# These mix tokens outside attention, or pool the last column, so no mask hides their padding.
SEES_PADDING = {
    "canine",
    "convbert",
    "fnet",
    "funnel",
    "mobilebert",
    "nystromformer",
    "xlnet",
    "yoso",
}
# The end of a model's class name, and the tasks that such a head serves.
HEADS = {
    "ForSequenceClassification": PER_EXAMPLE,
    "ForMultipleChoice": ("classify",),
    "ForTokenClassification": ("tag",),
    "ForMaskedLM": ("masked_lm",),
    "ForCausalLM": ("causal_lm",),
    "LMHeadModel": ("causal_lm",),
    "ForConditionalGeneration": ("seq2seq",),
}
PROBLEM_TYPES = {
    "single_label_classification": "classify",
    "multi_label_classification": "multi_label",
    "regression": "regress",
}
FLAT_ATTENTION = "batchlab_flat"
TOKEN_INPUTS = ("input_ids", "token_type_ids", "attention_mask", "position_ids")


@dataclass(frozen=True)
class Traits:
    """`core` is the transformers model inside any wrapper, such as LoRA's. Either may be absent."""

    model: Any
    core: Any
    config: Any

    @property
    def name(self) -> str:
        return type(self.model if self.core is None else self.core).__name__

    @property
    def family(self) -> str | None:
        return self._setting("model_type")

    @property
    def known(self) -> bool:
        return self.family in FAMILIES

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that the head serves; none if it is absent or unknown."""
        headed = self.core if self.wrapped else self.model  # a module of one's own may add a head
        names = [kind.__name__ for kind in type(headed).__mro__]
        tasks = next((HEADS[end] for name in names for end in HEADS if name.endswith(end)), ())
        if tasks == PER_EXAMPLE and self._setting("problem_type"):
            return (PROBLEM_TYPES[self.config.problem_type],)
        if tasks == PER_EXAMPLE and self.config.num_labels == 1:
            return ("regress",)
        if tasks == ("seq2seq",) and not self.encoder_decoder:  # a decoder that also takes images
            return ("causal_lm",)
        return tasks

    @property
    def num_labels(self) -> int | None:
        has_classes = (self.pools or self.tasks == ("tag",)) and not self.takes_choices
        return self.config.num_labels if has_classes else None

    @property
    def encoder_decoder(self) -> bool:
        return bool(self._setting("is_encoder_decoder"))

    @property
    def causal(self) -> bool:
        from transformers.models.auto import modeling_auto as auto

        if self.encoder_decoder or self._setting("is_causal") is False:
            return False
        if self.family in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:  # an encoder, unless told
            return bool(self._setting("is_decoder"))
        return self.family in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and self.family != "xlnet"

    @property
    def first_position(self) -> int:
        after_pad = FAMILIES.get(self.family or "") == "after the pad id"
        return self.config.pad_token_id + 1 if after_pad else 0

    @property
    def longest(self) -> int | None:
        """The tokens for which there is a learned position. Rotary positions have no last one."""
        if FAMILIES.get(self.family or "", "rotary") == "rotary":
            return None
        return self.config.max_position_embeddings - self.first_position

    @property
    def pools(self) -> str | None:
        """Which token of an example a classifier's head reads: "first" or "last"."""
        if not set(self.tasks) & set(PER_EXAMPLE):
            return None
        encoder_like = hasattr(self.core, "classifier") or not self.causal
        return "first" if encoder_like else "last"

    @property
    def last_pooled_layer(self) -> Any:
        """The last layer, if it is built like BERT's and only each first token is read from it."""
        if not self.stock or self.pools != "first" or self.causal:
            return None
        encoder = getattr(self.core.base_model, "encoder", None)
        return None if encoder is None or self.config.chunk_size_feed_forward else encoder.layer[-1]

    @property
    def takes_choices(self) -> bool:
        return self.name.endswith("ForMultipleChoice")

    @property
    def takes_positions(self) -> bool:
        return (
            self.core is None or "position_ids" in inspect.signature(self.core.forward).parameters
        )

    @property
    def sees_padding(self) -> bool:
        return self.family in SEES_PADDING

    @property
    def tokens(self) -> SpecialTokens:
        pad, ends = self._setting("pad_token_id"), self._setting("eos_token_id")
        return SpecialTokens(
            pad, self.causal or pad in (ends if isinstance(ends, list) else [ends])
        )

    @property
    def input_names(self) -> set[str]:
        """What `forward` takes, so that a batch's other columns stay out of it."""
        called = self.core if self.wrapped else self.model
        parameters = inspect.signature(called.forward).parameters
        open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return {*parameters, *(TOKEN_INPUTS if open_ended else ())} - {"labels"}

    @property
    def wrapped(self) -> bool:
        """The model only passes its arguments on to the core, as LoRA and DDP do."""
        return type(self.model).__module__.startswith(("peft.", "torch.")) and self.core is not None

    @property
    def stock(self) -> bool:
        """Its `forward` is a known one, so its head can be given chosen tokens alone."""
        if not self.known or not type(self.core).__module__.startswith("transformers."):
            return False
        model = self.model
        if type(model).__name__ == "DistributedDataParallel":
            model = model.module
        if hasattr(model, "_orig_mod"):  # compiled code ignores hooks that come later
            return False
        adapter = getattr(model, "active_peft_config", None)
        return model is self.core or (adapter is not None and not adapter.is_prompt_learning)

    @property
    def prepared(self) -> bool:
        """`prepare_for_flat` has been called on it."""
        return hasattr(getattr(self.core, "forward", None), "takes_flat_batches")

    @property
    def device(self) -> Any:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> str:
        """The name of the weights' dtype, such as "bfloat16"."""
        dtype = self._setting("dtype") if self.core is None else self.core.dtype
        return str(dtype or "float32").removeprefix("torch.")

    @property
    def attention(self) -> str | None:
        """The attention implementation. A config has none until a model is made from it."""
        return self._setting("_attn_implementation")

    def pooling_pad_id(self, rows: int) -> int:
        """A decoder's classifier finds the end of a row by this id, and not by the mask."""
        if self.config.pad_token_id is None and rows > 1:
            raise ValueError(
                f"{self.name} has no pad token, by which it finds the end of each row. "
                "Set model.config.pad_token_id = tokenizer.pad_token_id."
            )
        return self.config.pad_token_id or 0

    def remember(self, task: str) -> None:
        """As the model's own loss does, so that its logits are still read rightly once saved."""
        if self.tasks == PER_EXAMPLE:
            self.config.problem_type = next(k for k, v in PROBLEM_TYPES.items() if v == task)

    def cannot_share_rows(self, longest_example: int) -> str | None:
        """Why this model's examples must not share a row, if they must not."""
        if not self.known or self.takes_choices:
            return f"it is not one of the tested families ({', '.join(FAMILIES)})"
        if longest_example > (self._setting("sliding_window") or longest_example):
            return f"an example is longer than its sliding window of {self.config.sliding_window}"
        if self.attention not in (None, "eager", "sdpa", FLAT_ATTENTION):
            return f"its attention is {self.attention!r}, not sdpa or eager"
        return None

    def refuse_flat(self, longest_example: int) -> None:
        own = "it has a forward of its own, prompt tuning or compiled code"
        if cause := self.cannot_share_rows(longest_example) or (None if self.stock else own):
            raise ValueError(f"{self.name} cannot take flat rows: {cause}. Use layout='padded'.")
        self.refuse_long(longest_example)

    def refuse_config(self) -> None:
        if self.model is self.config:
            raise ValueError(f"This is a {self.name}. Give the model itself, which is to be run.")

    def refuse_long(self, longest_example: int) -> None:
        if longest_example > (self.longest or longest_example):
            raise ValueError(
                f"An example has {longest_example} tokens, and {self.name} takes {self.longest}. "
                f"Tokenise with truncation=True and max_length={self.longest}."
            )

    def refuse_task(self, task: str | None) -> None:
        served = (*self.tasks, "generate") if self.causal or self.encoder_decoder else self.tasks
        if task and self.tasks and task not in served:
            raise ValueError(
                f"The labels are for the task {task!r}, and this {self.name} does "
                f"{' or '.join(self.tasks)}. Load a model with the right head, num_labels and "
                "problem_type, or correct the labels or task=."
            )
        if task == "causal_lm" and self.config is not None and not self.causal:
            raise ValueError(
                f"The task is 'causal_lm', and {self.name} is not causal, so it would read the "
                "tokens that it is to predict. Use a decoder, or hide the targets for a masked LM."
            )

    def _setting(self, name: str) -> Any:
        return getattr(self.config, name, None)


def traits_of(model: Any) -> Traits:
    if hasattr(model, "model_type") and hasattr(model, "to_diff_dict"):
        return Traits(model, None, model)
    if not callable(getattr(model, "modules", None)):
        raise ValueError(
            f"The model is a {type(model).__name__}. Give a PyTorch model from transformers, or "
            "where only its settings are needed, its config."
        )
    from transformers import PreTrainedModel

    core = next((part for part in model.modules() if isinstance(part, PreTrainedModel)), None)
    return Traits(model, core, getattr(core, "config", None))
