"""Lesson 13's cases: as they stand, with the remedy from their fold, and with other repairs."""

import re

import matplotlib.pyplot as plt
import pytest

import batchlab
from batchlab.course.exercises.clinic import CASES
from tools.build_lessons import read_source
from tools.cell_names import tags_of

pytestmark = pytest.mark.slow
CELLS = read_source("13").cells
PLACES = dict(enumerate((at for at, cell in enumerate(CELLS) if "case" in tags_of(cell)), 1))
CHECK = re.compile(r"^(\w*clinic\.check\()", re.MULTILINE)


@pytest.fixture(scope="module")
def names(tf):
    """What the cells around the cases define."""
    found = {"batchlab": batchlab, "settings": batchlab.setup()}
    for cell in CELLS[: PLACES[len(CASES)]]:
        if cell.cell_type == "code" and not tags_of(cell):
            exec(cell.source, found)
    return found


def verdict_of(source, names, *, draw=False):
    if not draw:
        source = re.sub(r"^(batchlab\.show_|show_|follow_one).*\n", "", source, flags=re.MULTILINE)
    exec(CHECK.sub(r"verdict = \1", source), local := dict(names))
    plt.close("all")
    return local["verdict"]


def remedied(number):
    (diff,) = re.findall(r"```diff\n(.*?)```", CELLS[PLACES[number] + 1].source, re.DOTALL)
    old, new = ("".join(re.findall(rf"^{sign}(.*\n)", diff, re.MULTILINE)) for sign in ("-", r"\+"))
    return edited(CELLS[PLACES[number]].source, old, new)


def edited(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


@pytest.mark.parametrize("number", CASES)
def test_a_case_keeps_its_secret_until_it_is_mended_in_place(names, number):
    cell, fold = CELLS[PLACES[number] : PLACES[number] + 2]
    assert f".check({number}," in cell.source and "assert" not in cell.source
    assert fold.source.startswith("<details>") and fold.source.endswith("</details>")
    sick, mended = verdict_of(cell.source, names), verdict_of(remedied(number), names, draw=True)
    assert "still there" in sick.message and CASES[number].code not in sick.message
    assert mended.passed and CASES[number].code in mended.message, mended.message


def changing(name, value, collate):
    """The code of a collator that replaces one entry of the batch `b`."""
    return f"lambda x: (lambda b: {{**b, '{name}': {value}}})({collate}(x))"


def with_labels(value):
    return "(tagged, pad_tags)", f"(tagged, {changing('labels', value, 'pad_tags')})"


# Each changes the remedy's cell: the case, the old text, the new, and what the learner is told.
NO_REPAIRS = {
    "no O tags": (4, *with_labels("b['labels'].masked_fill(b['labels'] == 0, -100)"), "no-targets"),
    "no O tags beside an entity": (
        4,
        *with_labels(
            "b['labels'].masked_fill((b['labels'] == 0) & (b['labels'] > 0).any(1, True), -100)"
        ),
        "own labels",
    ),
    "no tags": (4, *with_labels("b['labels'] * 0 - 100"), "no-targets"),
    "a buffer of 200": (5, "shuffle(800", "shuffle(200", "stored order"),
    "one row a batch": (5, "padded_batch(8)", "padded_batch(1)", "batch size is now 1"),
    "one batch": (5, "padded_batch(8)", "padded_batch(800)", "batch size is now 800"),
    "fewer rows": (5, "padded_batch(8)", "padded_batch(8).take(90)", "80 of the 800 rows"),
    "no end": (5, "padded_batch(8)\n\narrived =", "padded_batch(8).repeat()\n#", "more rows"),
    "one class": (
        2,
        "batch = collator(examples)",
        "batch = collator(examples)\n    batch['labels'] *= 0",
        "own labels",
    ),
    "shorter rows": (
        1,
        "**columns",
        "fn_kwargs={'truncation': True, 'max_length': 30}, **columns",
        "their tokens",
    ),
    "a small buffer": (6, "mixed.shuffle(800", "mixed.shuffle(8", "meet again"),
    "no oversampling": (7, "oversampled(train)", "train", "no longer repeated"),
    "no validation": (7, ", validation=loader(held_out)", "", "together no longer"),
    "little validation": (7, "test_size=0.2", "test_size=0.02", "about a fifth"),
    "copies in validation": (7, "loader(held_out)", "loader(oversampled(held_out))", "have a copy"),
    "more targets": (
        8,
        "texts, masking)",
        "texts, type(masking)(tokenizer, mlm_probability=0.5))",
        "near 15%",
    ),
    "no packing": (
        9,
        'batch_size=4, layout="packed", row_length=32',
        "batch_size=8",
        "no longer packed",
    ),
    "no positions": (
        9,
        "yield batch",
        "yield {k: v for k, v in batch.items() if k != 'position_ids'}",
        "not yet",
    ),
    "the end alone": (
        11,
        "len(prompt) + ids[len(prompt) :]",
        "(len(ids) - 1) + ids[-1:]",
        "own labels",
    ),
    "all tokens": (
        10,
        'batch["labels"][batch',
        'batch["labels"] = batch["input_ids"].clone()\n    batch["labels"][batch',
        "prompt-in-loss",
    ),
    "one prompt a batch": (12, "prompts, 8", "prompts, 1", "batch size is now 1"),
    "no batches": (1, "check(1, case_1)", "check(1, 7)", "reading it raised ValueError"),
}
OTHER_REPAIRS = {
    "buckets": (
        1,
        "loader(encoded)",
        "batchlab.Batches(encoded, tokenizer=tokenizer, batch_size=8, order='bucketed')",
    ),
    "a mask from the ids": (
        3,
        "padded_batch(8)",
        "padded_batch(8).map(lambda x, y: (x | {'padding_mask': x['token_ids'] != 0}, y))",
    ),
    "a file shuffled once": (5, "shuffle(800", "shuffle(800, 3, False).shuffle(100"),
}


@pytest.mark.parametrize("kind", NO_REPAIRS)
def test_a_repair_that_gives_something_up_is_refused(names, kind):
    number, old, new, told = NO_REPAIRS[kind]
    verdict = verdict_of(edited(remedied(number), old, new), names)
    assert verdict.status == "failed" and told in verdict.message, verdict.message


@pytest.mark.parametrize("kind", OTHER_REPAIRS)
def test_another_right_repair_passes(names, kind):
    number, old, new = OTHER_REPAIRS[kind]
    verdict = verdict_of(edited(remedied(number), old, new), names)
    assert verdict.passed, verdict.message


def test_a_generator_in_place_of_its_function_is_one_shot(names):
    source = edited(remedied(9), "check(9, case_9)", "check(9, case_9())")
    assert "one-shot" in verdict_of(source, names).message


def test_bad_arguments_are_explained(names):
    with pytest.raises(ValueError, match="no case 13"):
        names["clinic"].check(13, [])
    with pytest.raises(ValueError, match="tokenized rows"):
        batchlab.Clinic(["a text"], names["tokenizer"])
