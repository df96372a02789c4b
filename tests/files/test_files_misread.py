"""Files that are easy to misread in silence, or that cost far more than their size."""

import csv
import datetime
import json
import re
import warnings
import zipfile
from contextlib import nullcontext
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from openpyxl.styles import Font

from batchlab import read_chats, read_file, read_table, write_table
from table_files import CLEAN, ROWS, as_rows, labelled, save, written

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "xlsx"])
@pytest.mark.parametrize(
    "texts",
    [
        ["Great", "it broke on the first day", "fine"],
        ["no", "yes", "no"],
        ["0", "5", "3"],
        ["the first of my many texts", "ok"],
        ["Bad", "Well, it broke", "fine, ok", "No, thanks"],
        ["Comment, please", "fine, ok", "No, thanks"],
        ["Great", "review", "bad"],
    ],
)
def test_a_first_text_is_read_or_a_warning_names_header(tmp_path, ending, texts):
    path = tmp_path / f"a.{ending}"
    if ending == "xlsx":
        save(path, [[text] for text in texts])
    else:
        path.write_text("\n".join(texts))
    with warnings.catch_warnings(record=True, action="always") as said:
        read_file(path, labelled=False, text=0)
    assert any("header=False" in str(warning.message) for warning in said)
    found = read_file(path, labelled=False, header=False, separator="", text=0).dataset
    assert list(found["text"]) == texts


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_first_row_of_several_columns_may_be_data(tmp_path, ending):
    path = save(tmp_path / f"a.{ending}", [["Fine", 3.5], ["Bad", 1.5], ["Good", 4.5]])
    for options in ({"labelled": False, "text": 0}, {"text": 0, "label": 1}):
        with pytest.warns(UserWarning, match="'Fine' was taken.*start in row 2.*header=False"):
            read_file(path, **options)
    assert list(read_file(path, text="Fine").dataset["label"]) == [1.5, 4.5]
    save(path, [["Fine", "['a']"], ["Bad", "['b']"], ["Good", "['a', 'b']"]])
    with pytest.warns(UserWarning, match="header=False"):
        read_file(path, text=0)


@pytest.mark.parametrize(
    ("scores", "named"),
    [
        (["1.200", "950", "3,5"], "1.200"),
        (["3,5", "2.5", "-12.000"], "-12.000"),
        (["1,200", "2.5", "3,5"], "1,200"),
        (["1,200", "2.5"], "1,200"),
        (["1,200", "1.300"], "1,200"),
    ],
)
@pytest.mark.parametrize("task", ["auto", "regress"])
def test_an_ambiguous_score_is_refused(tmp_path, scores, named, task):
    with pytest.raises(ValueError, match=f"Row {scores.index(named) + 2} .*'{named}'.*ambiguous"):
        labelled(tmp_path, scores, "csv", task=task)


def test_other_scores_settle_what_a_mark_means(tmp_path):
    assert labelled(tmp_path, ["1.200", "0.500"], "csv", task="auto")[0] == [1.2, 0.5]
    assert labelled(tmp_path, ["1,200", "3,5"], "csv", task="auto")[0] == [1.2, 3.5]
    assert labelled(tmp_path, ["2.5", "3,5"], "csv", task="auto")[0] == [2.5, 3.5]
    with pytest.warns(UserWarning, match="1.200 is ambiguous, and was read as a fraction"):
        assert labelled(tmp_path, ["1.200", "950"], "csv", task="auto")[0] == [1.2, 950]


@pytest.mark.parametrize("thousand", ["1.000", "1,000"])
def test_a_thousand_never_joins_the_class_1_in_silence(tmp_path, thousand):
    with pytest.warns(UserWarning, match=f"'{thousand}' is ambiguous, and was read as 1"):
        labelled(tmp_path, [thousand, "1", "950"], "csv", task="auto")
    assert labelled(tmp_path, ["1.000", "0.000"], "csv", task="auto") == ([1, 0], ["0", "1"])


@pytest.mark.parametrize("names", [["0E+00", "2E+00", "1E+01"], ["0.", "2.", "10."]])
def test_whole_numbers_are_classes_in_any_notation(tmp_path, names):
    assert labelled(tmp_path, names[::-1], "csv", task="auto") == ([2, 1, 0], names)


def test_one_column_with_every_text_quoted(tmp_path):
    texts = ["Nice, really", "Bad", 'a "b"; c']
    path = save(tmp_path / "a.csv", [[x] for x in ("text", *texts)], quoting=csv.QUOTE_ALL)
    assert read_table(path, label=False)["text"] == texts


@pytest.mark.parametrize("number", ["9" * 5000, "1e" + "9" * 30], ids=len)
def test_a_json_number_that_python_cannot_hold_is_refused(tmp_path, number):
    with pytest.raises(ValueError, match="Row 1 .*too large"):
        read_table(written(tmp_path, f'{{"text": "a", "label": {number}}}', "a.jsonl"))


def test_a_nul_character_is_named(tmp_path):
    with pytest.raises(ValueError, match="NUL"):
        read_table(written(tmp_path, "text,label\na\0,x\nb,y\n"))


@pytest.mark.parametrize("gap", ["n/a", "NA", "#N/A", "NaN", "none", "-", "?", "k. A.", "", None])
@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize("scores", [[1.5, 2], [0.5, 1.5] * 10, list(range(100, 400, 20))])
def test_a_row_without_a_score_is_left_out_and_named(tmp_path, ending, gap, scores):
    rows = [[f"text {n}", score] for n, score in enumerate([scores[0], gap, *scores[1:]])]
    with pytest.warns(UserWarning, match="none in row 3. Such rows are dropped"):
        found = read_file(save(tmp_path / f"a.{ending}", [CLEAN[0], *rows]))
    assert found.task == "regress" and list(found.dataset["label"]) == scores
    assert (found.dataset[1]["row"], found.dataset[1]["text"]) == (4, "text 2")


def test_a_class_called_none_stays_a_class(tmp_path):
    for names in (["high", "low", "none"], ["1", "2", "none"], ["3.5", "none", "pro"]):
        assert labelled(tmp_path, names * 4, "csv", task="auto") == ([0, 1, 2] * 4, names)
    doses = ["0.5", "1.5", "none"]
    with pytest.warns(UserWarning, match="look like scores"):
        assert labelled(tmp_path, doses * 4, "csv", task="auto")[1] == doses
    assert labelled(tmp_path, doses, "csv", task="classify")[1] == doses


@pytest.mark.parametrize("odd", ["1,200.50", "1 200", "$5", "3.5x"])
def test_a_score_in_another_form_is_refused(tmp_path, odd):
    with pytest.raises(ValueError, match="Row 3 .*plain number"):
        labelled(tmp_path, [1.5, odd, 2.5], "csv", task="auto")


def test_a_total_under_the_scores_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="row 5 is the sum of the others"):
        assert labelled(tmp_path, [0.1, 0.2, 4, 4.3], "xlsx", task="auto")[0][-1] == 4.3


def with_cell(path, cell):
    """The workbook with its cell A2 as another program stores one."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = re.sub(rb'<c r="A2".*?</c>', cell.encode(), parts[sheet])
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in parts.items():
            archive.writestr(name, contents)
    return path


@pytest.mark.parametrize("formula", ["<f>C1</f>", '<f t="array" ref="A2">C1</f>'])
@pytest.mark.parametrize(
    ("kind", "stored", "text"),
    [
        ("str", "<v></v>", ""),
        ("str", "<v/>", ""),
        ("str", "<v>fine</v>", "fine"),
        ("n", "<v>0</v>", "0"),
        ("n", "", "=C1"),
    ],
)
def test_a_formula_gives_its_stored_result(tmp_path, formula, kind, stored, text):
    path = save(tmp_path / "a.xlsx", [CLEAN[0], ["a", "x"], [], ["b", "y"]])
    with_cell(path, f'<c r="A2" t="{kind}">{formula}{stored}</c>')
    with nullcontext() if text else pytest.warns(UserWarning, match="text is empty in row 2"):
        assert as_rows(read_table(path)) == [[text, "x"], ["b", "y"]]


@pytest.mark.parametrize("place", ["XFD1", "XFD3", "A1048576", "XFD1048576"])
def test_a_style_far_from_the_table_changes_nothing(tmp_path, place):
    book = load_workbook(save(tmp_path / "a.xlsx", CLEAN))
    book.active[place].font = Font(bold=True)
    book.save(tmp_path / "b.xlsx")
    plain, styled = (read_file(tmp_path / name).dataset for name in ("a.xlsx", "b.xlsx"))
    assert styled.to_dict() == plain.to_dict() and as_rows(styled) == ROWS


def test_a_table_that_is_nearly_all_empty_is_refused(tmp_path):
    book = load_workbook(save(tmp_path / "a.xlsx", [CLEAN[0], *ROWS * 20]))
    book.active["XFD1"] = "stray"
    book.save(tmp_path / "header.xlsx")
    for row in range(2, 10):
        book.active[f"XFD{row}"] = "stray"
    book.save(tmp_path / "rows.xlsx")
    paths = [tmp_path / "header.xlsx", tmp_path / "rows.xlsx"]
    paths.append(written(tmp_path, "text,label" + "," * 2000 + "x\n" + "a,x\nb,y\n" * 50))
    for name, fields in (("table", ("text", "label")), ("chats", ("instruction", "output"))):
        lines = [json.dumps(dict.fromkeys((*fields, f"key {n}"), str(n % 2))) for n in range(500)]
        paths.append(written(tmp_path, "\n".join(lines), f"{name}.jsonl"))
        assert len(read_file(written(tmp_path, "\n".join(lines[:50]), "few.jsonl")).dataset) == 50
    for path in paths:
        with pytest.raises(ValueError, match="over 99% of the cells are empty"):
            read_file(path)


def nested(depth, opening="["):
    return opening * depth + "1" + ("]" if opening == "[" else "}") * depth


@pytest.mark.parametrize("reader", [read_table, read_chats, read_file])
@pytest.mark.parametrize("opening", ["[", '{"a":'])
@pytest.mark.parametrize("depth", [100, 900, 2000, 100_000])
def test_deep_json_is_refused(tmp_path, reader, opening, depth):
    row = f'{{"text": "a", "label": 1, "extra": {nested(depth, opening)}}}'
    with pytest.raises(ValueError, match="Row 1 .*limit of 100 levels"):
        reader(written(tmp_path, f"[{row}]", "a.json"))
    with pytest.raises(ValueError, match="Row 2 .*limit of 100 levels"):
        reader(written(tmp_path, f'{{"text": "b", "label": 0}}\n{row}', "a.jsonl"))


def test_json_at_the_limit_is_read(tmp_path):
    path = written(tmp_path, f'{{"text": "a", "extra": {nested(99)}}}', "a.jsonl")
    assert read_file(path, labelled=False).dataset[0]["cells"]["extra"] == nested(99)


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_deep_brackets_in_a_cell_are_a_text_but_no_label(tmp_path, opening):
    deep = nested(2000, opening)
    rows = [[deep, "x"], ["b", "y"]]
    assert as_rows(read_table(save(tmp_path / "a.xlsx", [CLEAN[0], *rows]))) == rows
    with pytest.raises(ValueError, match="Row 3 .*limit of 100 brackets"):
        labelled(tmp_path, ["x", deep], "xlsx")
    odd = ["(" * 2000 + ")" * 2000, "(" + "-" * 9000 + "1)"]
    assert labelled(tmp_path, odd, "xlsx")[1] == odd


def test_parquet_texts_stored_as_binary(tmp_path):
    path = save(tmp_path / "a.parquet", [CLEAN[0], ["café".encode(), b"x"], [b"b", b"y"]])
    assert as_rows(read_table(path)) == [["café", "x"], ["b", "y"]]


LONG = 1234567890123456789
AS_TEXT = [
    *((kind(b"=1+1"), "=1+1") for kind in (bytes, bytearray, memoryview, np.bytes_)),
    (np.str_("=1+1"), "=1+1"),
    (b"#N/A", "#N/A"),
    ("é\x07".encode(), "é\x07"),
    *((kind(LONG), str(LONG)) for kind in (int, np.int64, np.uint64, Decimal)),
    (-LONG, str(-LONG)),
    (10**15, str(10**15)),
    (10**400, str(10**400)),
    (Decimal("0.1234567890123456789"), "0.1234567890123456789"),
    (Decimal("1e400"), "1E+400"),
    (-np.inf, "-inf"),
    ([b"=1", np.int64(LONG), {"a": Decimal("1.10")}], f'["=1", {LONG}, {{"a": "1.10"}}]'),
    (np.array([LONG]), f"[{LONG}]"),
    (datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), "2020-01-02 00:00:00+00:00"),
    (datetime.date(1850, 1, 2), "1850-01-02"),
]


def test_what_a_spreadsheet_would_change_is_written_as_text(tmp_path):
    values, texts = zip(*AS_TEXT, strict=True)
    write_table(path := tmp_path / "a.xlsx", {"text": values, b"=A1": values, LONG: values})
    rows = list(load_workbook(path).active)
    assert {cell.data_type for row in rows for cell in row} == {"s"}
    assert [cell.value for cell in rows[0]] == ["text", "=A1", str(LONG)]
    assert read_table(path, label=False)["text"] == list(texts)


def test_numbers_and_dates_stay_what_they_are(tmp_path):
    values = [1 - 10**15, np.int8(3), np.float32(0.5), Decimal("1.25"), 1e300, np.True_, None]
    values.append(datetime.datetime(2020, 1, 2))
    write_table(tmp_path / "a.xlsx", {"a": [np.nan, *values]})
    assert [cell.value for cell in load_workbook(tmp_path / "a.xlsx").active["A"]] == [
        "a",
        None,
        *values,
    ]


def test_columns_from_pandas_and_numpy(tmp_path):
    columns = {
        "id": pd.Series([LONG, None], dtype="Int64"),
        "day": np.array(["2020-01-02", "NaT"], dtype="datetime64[ns]"),
        "wait": np.array([3600 * 10**9] * 2, dtype="timedelta64[ns]"),
    }
    write_table(tmp_path / "a.xlsx", columns)
    day, hour = datetime.datetime(2020, 1, 2), datetime.timedelta(hours=1)
    rows = list(load_workbook(tmp_path / "a.xlsx").active.values)
    assert rows[1:] == [(str(LONG), day, hour), (None, None, hour)]
    with pytest.raises(ValueError, match="'a' is a single text"):
        write_table(tmp_path / "b.xlsx", {"a": "abc"})


@pytest.mark.parametrize(
    "value", [b"\xff", [b"\xff"], object(), "a" * 32_768, b"a" * 32_768], ids=type
)
def test_a_value_that_no_cell_can_hold_is_refused(tmp_path, value):
    with pytest.raises(ValueError, match="Row 3 of the column 'a' cannot be written"):
        write_table(tmp_path / "a.xlsx", {"a": ["fine", value]})
    assert not list(tmp_path.iterdir())
