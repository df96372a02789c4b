"""Every entry of docs/errors.md is provoked: in the section that it links to, or else here."""

import ast
import importlib
import re
import signal
from unittest import TestCase

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModelForMaskedLM, AutoTokenizer, GPT2Config, GPT2Model

import batchlab
from batchlab.course import libraries
from errors_page import ENTRIES, IN_LESSONS, SILENT, section_of
from tools.build_lessons import read_source
from tools.cell_names import code_cells, readers, tags_of

pytestmark = pytest.mark.slow
# The start of each silent symptom, and the words of the assertion that shows its fault.
SHOWN_BY = {
    "Predictions change with": "unmasked[1] > 0.1",
    "pad_to_max_length": "widths == [602, 602, 8, 8]",
    "Left padding changes": "(as_it_comes - alone).abs().max() > 0.1",
    "Accuracy stays at chance": "accuracy['buffer of 100'] <= 0.05",
    "The same order": "epoch(steps) == epoch(steps)",
    "Validation accuracy": "careless > 15",
    "Evaluation gives": "wobble > ",
    "Gradient accumulation": "wrong > 0.1",
    "Keras accuracy above 1": "impostor.result() > 1",
    "A tf.function": "(bare, with_signature) == (10, 1)",
    "Keras and PyTorch": "drift.max() > ",
    "keras-hub's masked LM": "obvious > torch_before + 2",
    "The masked-LM loss": "no_loss.isnan()",
    "NER accuracy": "all_o['padded to 128 with O'] > 0.98",
    "One entity": "len(get_entities(copied)) > 1",
    "Tags are shifted": "1 not in plain.word_ids()",
    "State set in": "set(vars(untouched)) == state",
    "Dropout is off": "not bert.training",
    "Accuracy is stuck": "abs(cola_matthews) < 0.1",
    "Packing lowers": "maps['mask of ones'][across].sum() > 1",
    "Each row comes": "== [24, 12]",
    "Masks are the same": "changes == (False, True)",
    "DistributedSampler": "shards['epoch 1'] == shards['epoch 2']",
    "Resuming mid-epoch": "torch.equal(*map(torch.cat, runs.values()))",
    'The text "NA"': ".isna().any()",
    "With DataCollatorWithFlattening": "leaks.values()] == [False, False, True]",
    "A fine-tuned GPT-2": "not (output == END).any()",
    "The model continues": "imitates['prompt in the loss'] > imitates['answers only']",
    "The model skips": "skipped < 0.1",
    "A keras-hub causal LM": "loss_in.values()] == [True, True, False]",
    "A language model's loss": "rows_error > 0.1",
    "With packing": "right['two-way blocks'] < right['causal'] / 2",
    "A chat model": "replies.values()] == [False, False, True]",
    "Double BOS": "twice == [tokenizer.bos_token_id, *ids]",
    "assistant_masks": "sum(mask) == 0",
    "Answers are cut off": "np.isnan(empty_loss)",
    "The DPO loss": "abs(cut_margin) < ",
    "Batched generation": "changed == ",
    "Generated answers": "zip(with_leftovers, alone",
    "generate is right": "learned[0] != learned[1]",
    "Answers come back": "not (arrived == due).all()",
    "keras-hub generates": "!= in_keras['left']",
    "Sentence embeddings": "moved > 0.1",
    "T5's loss": "reported['padded with 0'] < reported['padded with -100']",
    "Exact match is 0": "exact[False] == 0",
}
PROVOKED_HERE = set()


def entry_starting(words):
    (entry,) = (entry for entry in ENTRIES if entry.title.startswith(words))
    return entry


def provokes(*beginnings):
    PROVOKED_HERE.update(entry_starting(words).title for words in beginnings)
    return lambda test: test


def assert_quoted(words, said):
    """`said` is a logged text, or what `pytest.raises` caught."""
    text = said if isinstance(said, str) else f"{said.typename}: {said.value}"
    assert re.search(entry_starting(words).pattern, text), text


def test_no_entry_is_left_unprovoked():
    assert {entry.title for entry in ENTRIES if not entry.lesson} == PROVOKED_HERE
    silent = [entry for entry in IN_LESSONS if entry.part == SILENT]
    assert sorted(map(entry_starting, SHOWN_BY)) == sorted(silent)


@pytest.mark.parametrize("words", SHOWN_BY)
def test_a_symptom_is_asserted_in_the_section_that_it_names(words):
    code, _ = section_of(entry_starting(words))
    steps = ast.walk(ast.parse(code))
    assert any(SHOWN_BY[words] in ast.unparse(s.test) for s in steps if isinstance(s, ast.Assert))


@pytest.mark.parametrize(
    "entry", [entry for entry in IN_LESSONS if entry.part != SILENT], ids=lambda entry: entry.title
)
def test_a_message_is_printed_in_the_section_that_it_names(entry):
    assert re.search(entry.pattern, " ".join(section_of(entry)[1].split()))


@provokes("NameError", "Not finished")
def test_a_cell_that_is_run_too_early():
    cells = code_cells(read_source("16"))
    sources = [cell.source for cell in cells]
    training = next(n for n, cell in enumerate(cells) if "training" in tags_of(cell))
    reader = sources[readers(sources, training)[0]]
    with pytest.raises(NameError) as in_a_new_kernel:
        exec(reader, {})
    assert_quoted("NameError", in_a_new_kernel)

    names = {"second_draft": None, "train": lambda _: 1 / 0}
    with pytest.raises(ZeroDivisionError):
        exec(sources[training], names)
    with pytest.raises(AssertionError) as after_a_failure:
        exec(reader, names)
    assert_quoted("Not finished", after_a_failure)


@provokes("KeyboardInterrupt", "partially initialized", "Loading")
def test_stop_in_the_middle_of_an_import(tmp_path, monkeypatch):
    package = tmp_path / "stopped_library"
    package.mkdir()
    (package / "part.py").touch()
    (package / "__init__.py").write_text(
        "import signal, stopped_library.part\n"
        "stopped_library.part\n"
        "signal.raise_signal(signal.SIGINT)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(libraries, "_unfinished", set())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as stop, libraries.loading("stopped_library"):
            importlib.import_module("stopped_library")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_quoted("KeyboardInterrupt", stop)
    with pytest.raises(AttributeError) as second_try:
        importlib.import_module("stopped_library")
    assert_quoted("partially initialized", second_try)
    with pytest.raises(RuntimeError) as set_up_again:
        libraries.refuse_half_imported(())
    assert_quoted("Loading", set_up_again)


@provokes("as_list()")
def test_unbatched_rows_for_a_fitted_model(tf):
    import keras

    rows = tf.data.Dataset.from_tensor_slices((np.ones((8, 4), "float32"), np.zeros(8, "int32")))
    inputs = keras.Input((4,))
    model = keras.Model(inputs, keras.layers.Dense(2)(inputs))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(rows.batch(4), verbose=0, shuffle=False)
    with pytest.raises(ValueError) as raised:
        model.fit(rows, verbose=0, shuffle=False)
    assert_quoted("as_list()", raised)


@provokes("cannot import name")
def test_importing_a_tensorflow_class():
    with pytest.raises(ImportError) as raised:
        from transformers import TFAutoModel  # noqa: F401
    assert_quoted("cannot import name", raised)


@provokes("Token indices")
def test_a_text_past_the_tokenizers_limit():
    limited = AutoTokenizer.from_pretrained(batchlab.TINY_BERT, model_max_length=8)
    with TestCase().assertLogs("transformers.tokenization_utils_base") as log:
        limited("word " * 9)
    assert_quoted("Token indices", log.output[0])


@provokes("IndexError")
def test_an_id_or_a_position_that_the_model_lacks():
    model = GPT2Model(GPT2Config(vocab_size=10, n_positions=4, n_embd=4, n_layer=1, n_head=1))
    for row in ([10], [1] * 5):
        with pytest.raises(IndexError) as raised:
            model(torch.tensor([row]))
        assert_quoted("IndexError", raised)
    model.resize_token_embeddings(11, mean_resizing=False)
    assert model(torch.tensor([[10]])).last_hidden_state.isfinite().all()


@provokes("return_assistant_tokens_mask")
def test_a_template_without_marks(tokenizer):
    transformers.logging.warning_once.cache_clear()
    options = {"chat_template": "{{ messages[0].content }}", "return_assistant_tokens_mask": True}
    with TestCase().assertLogs("transformers.utils.chat_template_utils") as log:
        row = tokenizer.apply_chat_template([{"role": "assistant", "content": "Hi"}], **options)
    assert_quoted("return_assistant_tokens_mask", log.output[0])
    assert row["assistant_masks"] == [0]


@provokes("The text is full of")
def test_a_script_that_the_vocabulary_lacks(tokenizer):
    assert tokenizer.tokenize("ሰላም ለዓለም") == ["[UNK]", "[UNK]"]


@provokes("Predictions are nonsense")
def test_another_checkpoints_tokenizer(tokenizer):
    model = AutoModelForMaskedLM.from_pretrained(batchlab.TINY_BERT)

    def guess(encoder):
        ids = encoder("he was born in new [MASK] city .", return_tensors="pt")["input_ids"]
        return encoder.decode(model(ids).logits[ids == encoder.mask_token_id].argmax())

    other = AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    assert guess(tokenizer) == "york" != guess(other).lower()


@provokes("The loss is NaN with regression")
def test_a_missing_score(tokenizer):
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(batchlab.TINY_BERT, num_labels=1)
    batch = tokenizer(["good", "bad"], return_tensors="pt")
    loss = model(**batch, labels=torch.tensor([4.5, np.nan])).loss
    loss.backward()
    assert loss.isnan() and model.classifier.weight.grad.isnan().all()
