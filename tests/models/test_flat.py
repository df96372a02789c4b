"""The flat layout. test_families.py compares it with each example alone, family by family."""

import copy
import itertools
import pickle

import lightning as L
import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

import batchlab
from batchlab import Batches, prepare_for_flat, to_dataloader
from batchlab.models import flat_attention
from batchlab.models.tables import FAMILIES
from families import HEADS, PAD, assert_like_alone, examples, one_batch, small_model, tasks_of
from support import ORDERS, members, numbered, plain, random_lengths, seeded, some_lengths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LENGTHS = [n + 1 for n in random_lengths(20, 30)]


def without_dropout(task, family=None, **options):
    model = small_model(family or ("gpt2" if task == "causal_lm" else "bert"), task, **options)
    for part in model.modules():
        if isinstance(part, torch.nn.Dropout):
            part.p = 0.0
    return model


def source(task, layout, /, **options):
    return Batches(examples(task, LENGTHS), pad_id=PAD, batch_size=4, layout=layout, **options)


def test_a_flat_batch_in_full():
    rows = Dataset.from_dict({"input_ids": [[5, 6, 7], [8, 9]], "labels": [[5, 6, 7], [8, 9]]})
    assert plain(Batches(rows, pad_id=0, batch_size=2, order="sequential", layout="flat")) == [
        {
            "input_ids": [[5, 6, 7, 8, 9]],
            "labels": [[-100, 6, 7, -100, 9]],
            "position_ids": [[0, 1, 2, 0, 1]],
            "cu_seq_lens_q": [0, 3, 5],
            "cu_seq_lens_k": [0, 3, 5],
            "max_length_q": 3,
            "max_length_k": 3,
            "attention_mask": [[[]]],
        }
    ]


def test_it_agrees_with_the_stock_collator():
    rows = examples("causal_lm")
    ours = one_batch(rows, layout="flat")
    stock = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(list(rows))
    torch.testing.assert_close(
        {name: ours[name] for name in stock}, {k: torch.as_tensor(v) for k, v in stock.items()}
    )
    model = prepare_for_flat(small_model("gpt2", "causal_lm"))
    torch.testing.assert_close(model(**stock).loss, model(**one_batch(rows)).loss)


@seeded
@given(some_lengths, st.sampled_from(ORDERS), st.integers(1, 9), st.integers(0, 2))
def test_a_seed_gives_the_padded_layouts_examples(lengths, order, size, rank):
    rows = numbered([*lengths, 1, 2])
    options = {"batch_size": size, "order": order, "seed": 3, "rank": rank, "world_size": 3}
    padded, flat = (Batches(rows, pad_id=0, layout=x, **options) for x in ("padded", "flat"))
    for _ in range(2):
        for one, other in zip(padded, flat, strict=True):
            assert one["labels"].tolist() == other["labels"].tolist()
            assert [one["input_ids"][one["attention_mask"] == 1].tolist()] == other[
                "input_ids"
            ].tolist()


def test_a_budget_counts_real_tokens():
    batches = Batches(numbered(random_lengths(300)), pad_id=0, max_tokens=100, layout="flat")
    sizes = [batch["input_ids"].size for batch in batches]
    assert max(sizes) <= 100 and np.mean(sizes) > 95
    assert sorted(itertools.chain(*members(batches))) == list(range(300))


@pytest.mark.parametrize("task", HEADS)
def test_twenty_steps_give_the_padded_batches_losses(task):
    padded, flat = (
        batchlab.train_torch(without_dropout(task), source(task, x), learning_rate=1e-4, epochs=4)
        for x in ("padded", "flat")
    )
    assert len(flat) == 20 and flat == pytest.approx(padded, abs=1e-5)


@seeded
@given(st.lists(st.integers(1, 40), min_size=1, max_size=7), st.sampled_from([0, 100, 1000, 1e9]))
def test_the_groups_are_the_cheapest(lengths, price):
    def cost(groups):
        return sum(price + len(group) * max(group) ** 2 for group in groups)

    groups = flat_attention.group_by_length(np.array(lengths), price)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    places = range(1, len(lengths))
    cuts = (c for n in range(len(lengths)) for c in itertools.combinations(places, n))
    least = min(cost(np.split(np.sort(lengths), list(cut))) for cut in cuts)
    assert cost([np.take(lengths, group) for group in groups]) == least


@pytest.mark.parametrize("price", [0, 60])
@pytest.mark.parametrize(("family", "task"), [("roberta", "tag"), ("llama", "causal_lm")])
def test_any_number_of_groups_gives_the_same(family, task, price, monkeypatch):
    monkeypatch.setattr(flat_attention, "GROUP_COST", price)
    rows = examples(task)
    assert_like_alone(small_model(family, task), task, rows, one_batch(rows, layout="flat"))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", [*FAMILIES, "albert", "opt"])
def test_an_unprepared_model_raises(family, attention):
    task = tasks_of(family)[-1]
    model = small_model(family, task, attn_implementation=attention)
    with pytest.raises(ValueError, match=r"prepare_for_flat\(model\)"):
        model(**one_batch(examples(task), layout="flat"))
    by_hand = {k: torch.as_tensor(v) for k, v in next(iter(source(task, "flat"))).items()}
    by_hand = by_hand | {"position_ids": by_hand["position_ids"] % 40}
    with pytest.raises(RuntimeError, match="size"):
        model(**by_hand)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_repeats_the_same_attention(reentrant):
    model, rows, gradients = without_dropout("causal_lm").train(), examples("causal_lm"), []
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for layout in ("padded", "flat", "padded"):
        model.zero_grad()
        batchlab.torch_loss(model, one_batch(rows, layout=layout)).backward()
        assert model.config._attn_implementation == "sdpa"
        gradients.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2, atol=1e-4, rtol=1e-4)


def test_a_prepared_model_is_otherwise_the_stock_one(tmp_path):
    model, rows = small_model("llama", "causal_lm"), examples("causal_lm")
    prompt, options = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 4, "do_sample": False}
    written, loss = model.generate(prompt, **options), model(**one_batch(rows)).loss
    assert prepare_for_flat(prepare_for_flat(model)) is model
    assert model.generate(prompt, **options).equal(written)
    model.save_pretrained(tmp_path)
    assert "batchlab" not in (tmp_path / "config.json").read_text()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded(**one_batch(rows)).loss == loss
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    torch.nn.init.zeros_(model.lm_head.weight)
    for twin in twins:
        torch.testing.assert_close(twin(**one_batch(rows, layout="flat")).loss, loss)


@pytest.mark.parametrize(
    ("family", "task", "lora"),
    [("roberta", "classify", False), ("bert", "tag", False), ("llama", "causal_lm", True)],
)
@pytest.mark.slow
def test_trainer_takes_the_same_steps_with_accumulation(family, task, lora, tmp_path):
    options = {"gradient_accumulation_steps": 2, "logging_steps": 1, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, **options)
    losses = []
    for layout in ("padded", "flat"):
        model, loader = (
            without_dropout(task, family, lora=lora),
            to_dataloader(source(task, layout)),
        )
        trainer = transformers.Trainer(prepare_for_flat(model), arguments)
        trainer.get_train_dataloader = lambda loader=loader: loader
        trainer.train()
        losses.append([entry["loss"] for entry in trainer.state.log_history[:-1]])
    assert len(losses[0]) == 9 and losses[1] == pytest.approx(losses[0], abs=1e-4)


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_takes_the_same_steps(workers):
    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.losses = prepare_for_flat(without_dropout("regress")), []

        def training_step(self, batch):
            self.losses.append(loss := self.model(**batch).loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-4)

    modules = {"padded": Module(), "flat": Module()}
    for layout, module in modules.items():
        trainer = L.Trainer(max_epochs=2, accelerator="cpu", barebones=True)
        trainer.fit(module, to_dataloader(source("regress", layout), num_workers=workers))
    torch.testing.assert_close(modules["flat"].losses, modules["padded"].losses)


def test_what_cannot_be_flat_is_refused(tf):
    with pytest.raises(ValueError, match="BertModel has no head"):
        prepare_for_flat(small_model("bert", "tag").bert)
    with pytest.raises(ValueError, match="no padding"):
        source("tag", "flat", pad_to_multiple_of=8)
    with pytest.raises(ValueError, match="one example a row"):
        source("causal_lm", "flat", task="generate")
    with pytest.raises(ValueError, match="keras-hub.*layout='padded'"):
        batchlab.to_tf_dataset(source("tag", "flat"))


@pytest.mark.parametrize("task", HEADS)
def test_the_audit_passes_flat_batches_with_a_prepared_model(task):
    model = prepare_for_flat(without_dropout(task))
    tokenizer = transformers.AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
    report = batchlab.audit(to_dataloader(source(task, "flat")), tokenizer, model=model, task=task)
    assert not {"packing-leak", "batch-changes-output", "sees-future", "wrong-mask"} & report.codes
    assert "20 examples in 5 batches" in str(report) and "batch-changes" not in str(
        report.unchecked
    )
