"""Lessons 14 and 20 on files of each kind, and their last sections alone in a fresh kernel."""

import json
import sys
from pathlib import Path

import nbformat
import pytest
from openpyxl import load_workbook

import batchlab
from tools.build_lessons import read_source
from tools.cell_names import code_cells, tags_of
from tools.execution import execute

pytestmark = pytest.mark.slow
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["red", "green", "blue", "black"]
LABELS = {
    "classify": WORDS,
    "multi_label": [["warm"], ["cool", "leaf"], ["cool"], []],
    "regress": [250.5, 300, 400, 120],
}
SHORT = {"min(10, -(-200 // len(batches)))": "30", "2 * settings.learning_rate": "2e-3"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chosen(cells, choices):
    for cell in cells:
        cell.source += "".join(
            f"\n{name} = {value!r}"
            for name, value in choices.items()
            if f"\n{name} = " in f"\n{cell.source}"
        )
    return cells


def run(number, **choices):
    names = {"batchlab": batchlab, "settings": batchlab.setup(), "Path": Path, "sys": sys}
    for cell in chosen(code_cells(read_source(number)), choices):
        for old, new in SHORT.items():
            cell.source = cell.source.replace(old, new)
        if not {"setup", "exercise"} & set(tags_of(cell)):
            exec(cell.source, names)
    return names


def run_last_section_alone(number, **choices):
    cells = code_cells(read_source(number))
    alone = [cell for cell in cells if "alone" in tags_of(cell)]
    assert cells[-len(alone) :] == alone
    execute(nbformat.v4.new_notebook(cells=chosen(alone, choices)), Path.cwd())


def columns_of(path):
    heading, *rows = load_workbook(path).active.values
    return {name: [row[n] for row in rows] for n, name in enumerate(heading)}


def file_for(task):
    """The colour decides the label, so a few steps are enough to learn it."""
    if task == "tag":
        lines = [
            f"1\t{n}\tO\t-\n2\t{w}\t{'B-HUE' if w < 'c' else 'O'}\t-\n"
            for n in range(10)
            for w in WORDS
        ]
        Path("mine.txt").write_text("\n".join(lines))
        return "mine.txt"
    pairs = list(zip(WORDS, LABELS[task], strict=True))
    rows = [{"id": f"0{n}", "text": f"{w} {n}", "label": x} for n in range(10) for w, x in pairs]
    Path("mine.json").write_text(json.dumps(rows))
    return "mine.json"


@pytest.mark.parametrize("task", [*LABELS, "tag"])
@pytest.mark.parametrize("framework", ["pytorch", "Keras"])
def test_lesson_14_learns_each_task_and_labels_a_new_file(tf, framework, task):
    Path("new.csv").write_text(
        "\n".join(["text", *(f"3 {w}" if task == "tag" else f"{w} 3" for w in WORDS)])
    )
    names = run("14", FILE=file_for(task), FRAMEWORK=framework, NEW_FILE="new.csv")
    assert names["task"] == task and names["report"].ok
    assert Path("my-model/model.keras").is_file() == (framework == "Keras")

    held = columns_of("my-model/predictions.xlsx")
    assert held["row"] == sorted(held["row"]) and len(held["row"]) == (16 if task == "tag" else 8)
    if task == "tag":
        lines = Path("mine.txt").read_text().splitlines()
        assert [lines[row - 1].split()[1] for row in held["row"]] == held["word"]
    else:
        rows = json.loads(Path("mine.json").read_text())
        assert [rows[row - 1]["text"] for row in held["row"]] == held["text"]
        assert [rows[row - 1]["id"] for row in held["row"]] == held["id"]

    expected = {
        "classify": WORDS,
        "multi_label": ["warm", "cool, leaf", "cool", None],
        "regress": pytest.approx(LABELS["regress"], abs=45),
        "tag": ["O"] * 5 + ["B-HUE", "O", "B-HUE"],
    }
    new = columns_of("my-model/new-labelled.xlsx")
    assert [x or None for x in new["predicted"]] == expected[task]
    if (framework, task) in [("pytorch", "classify"), ("Keras", "tag")]:
        run_last_section_alone("14", NEW_FILE="new.csv")
        assert columns_of("my-model/new-labelled-2.xlsx") == new


def test_lesson_14_run_again_changes_no_file_and_uses_its_new_model(tf):
    rows = [f"is it {word}?,{n},{word}" for n in range(5) for word in WORDS]
    Path("pairs.csv").write_text("\n".join(["a,b,label", *rows]))
    choices = {"FILE": "pairs.csv", "OPTIONS": {"text": ["a", "b"]}, "RESULTS": "kept"}
    run("14", **choices)
    before = {path: path.stat().st_mtime_ns for path in Path("kept").iterdir()}
    names = run("14", **choices)
    assert {path: path.stat().st_mtime_ns for path in Path("kept").iterdir()} == before
    assert {path.name for path in Path("kept-2").iterdir()} == {path.name for path in before}
    assert names["folder"] == Path("kept-2") and names["loaded"].pairs


def test_lesson_14_shows_confusions_among_77_classes(tf):
    rows = [f"text {n},class {n % 77}" for n in range(385)]
    Path("many.csv").write_text("\n".join(["text,label", *rows]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SHORT, "min(10, -(-200 // len(batches)))", "1")
        confusions = run("14", FILE="many.csv")["confusions"]
    assert len(confusions) == 10 and all(count > 0 for _, count in confusions)


def test_lesson_14_names_the_choices_and_the_lesson_for_chats():
    with pytest.raises(ValueError, match='Choose "torch" or "tensorflow"'):
        run("14", FRAMEWORK="jax")
    Path("chats.json").write_text('[{"instruction": "a", "output": "b"}]')
    with pytest.raises(ValueError, match="holds chats.*lesson 20"):
        run("14", FILE="chats.json")


def test_lesson_20_on_a_file_of_instructions_and_its_last_section_alone():
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    sizes = {"hidden_size": 18, "intermediate_size": 18, "head_dim": 2, "num_hidden_layers": 2}
    config = AutoConfig.from_pretrained(CHAT_MODEL, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained("tiny")
    AutoTokenizer.from_pretrained(CHAT_MODEL).save_pretrained("tiny")
    rows = [
        {"instruction": f"Count to {n}.", "input": "", "output": "No. " * n} for n in range(1, 11)
    ]
    Path("mine.json").write_text(json.dumps(rows))
    choices = {"NEW_FILE": "mine.json", "LONGEST_REPLY": 3}
    names = run("20", FILE="mine.json", CHECKPOINT="tiny", **choices)
    assert names["report"].ok and names["after"] < names["before"]

    answers = columns_of("my-chat-model/mine-answered.xlsx")
    assert answers["row"] == list(range(1, 11))
    assert answers["last message"] == [row["instruction"] for row in rows]
    assert answers["output (in the file)"] == [row["output"] for row in rows]
    assert names["replies"] == [names["replies_to"]([chat])[0] for chat in names["prompts"]]
    run_last_section_alone("20", **choices)
    assert columns_of("my-chat-model/mine-answered-2.xlsx") == answers
