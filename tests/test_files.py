import csv
import json
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from batchlab import read_conll, read_table, write_table
from support import seeded

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TEXTS = ["NA", "null", "007", "=1+1", 'a "café", €5; it\'s\n\\ | fine', " spaced "]
ROWS = [[text, ["good", "bad"][n % 2]] for n, text in enumerate(TEXTS)]
CLEAN = [["text", "label"], *ROWS]


def save(path, rows, encoding="utf-8", **dialect):
    if path.suffix == ".xlsx":
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(path)
    elif path.suffix == ".jsonl":
        lines = [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]
        path.write_text("\n\n".join(lines), encoding)
    else:
        with open(path, "w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(rows)
    return path


def as_rows(dataset):
    return [[row["text"], dataset.features["label"].int2str(row["label"])] for row in dataset]


def written(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize("ending", ["csv", "xlsx", "jsonl", "parquet"])
def test_texts_stay_as_typed_and_numbers_are_named_in_their_order(tmp_path, ending):
    assert as_rows(read_table(save(tmp_path / f"a.{ending}", CLEAN))) == ROWS
    numbered = [["text", "label"], ["a", 10.0], ["b", 2.0], ["c", 1.0], ["d", 2.0]]
    dataset = read_table(save(tmp_path / f"b.{ending}", numbered))
    assert dataset.features["label"].names == ["1", "2", "10"] and dataset["label"] == [2, 1, 0, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_separator_and_encoding(tmp_path, encoding, delimiter):
    assert (
        as_rows(read_table(save(tmp_path / "a.csv", CLEAN, encoding, delimiter=delimiter))) == ROWS
    )


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "rows",
    [
        [["My survey"], [], *CLEAN],
        [["Exported", "today"], ["", ""], *CLEAN],
        [["Title"], ["Remark", "Verdict"], *ROWS],
        [CLEAN[0], [], *ROWS[:2], ["", " "], *ROWS[2:], []],
        [["", "Remark", "Verdict"], *([n, *row] for n, row in enumerate(ROWS))],
        [[" Label ", "TEXT", "when"], *([label, text, "now"] for text, label in ROWS)],
        [*CLEAN[:-2], [TEXTS[-2], " GOOD"], [TEXTS[-1], "Bad "]],
        [["", *row, ""] for row in CLEAN],
    ],
)
def test_a_table_as_people_lay_it_out(tmp_path, ending, rows):
    assert as_rows(read_table(save(tmp_path / f"a.{ending}", rows))) == ROWS


@seeded
@given(
    st.lists(st.text("ab ,;|\t\"'\\\né好😀\x85", min_size=1).filter(str.strip), min_size=2),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path, texts, delimiter):
    rows = [[text, str(n % 2)] for n, text in enumerate(texts)]
    assert (
        as_rows(read_table(save(tmp_path / "a.csv", [CLEAN[0], *rows], delimiter=delimiter)))
        == rows
    )


def test_a_sep_line_and_bare_quotes(tmp_path):
    assert as_rows(read_table(written(tmp_path, "sep=;\r\ntext;label\r\na, b;x\r\nc;y"))) == [
        ["a, b", "x"],
        ["c", "y"],
    ]
    bare = written(tmp_path, '"Fine, he said\t1\nso "so"\t0\n"No" way\t0\n', "a.txt")
    assert read_table(bare, header=False)["text"] == ['"Fine, he said', 'so "so"', '"No" way']


def test_pairs_label_names_and_no_labels(tmp_path):
    pairs = read_table(
        written(tmp_path, "y,a,b\n1,p,q\n"), text=["a", 2], label=0, label_names=["2", "1"]
    )
    assert pairs[0] == {"text": "p", "text_pair": "q", "label": 1}
    alone = read_table(written(tmp_path, "text\nwell, yes\nno\nso, so, so\n"), label=False)
    assert alone.to_dict() == {"text": ["well, yes", "no", "so, so, so"]}


def test_what_is_left_out_or_empty_is_said(tmp_path):
    with pytest.warns(UserWarning, match="beyond the 2 columns in row 3"):
        assert len(read_table(written(tmp_path, "label,text,\na,x,\nb,y,z\n"))) == 2
    with pytest.warns(UserWarning, match="text is empty in row 2"):
        assert read_table(written(tmp_path, "text,label\n,a\ny,b\n"))["text"] == ["", "y"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("text,label\na,x\n\nb,\nc,y\n", {}, "label is missing in row 4.*label=False"),
        ("a,x\nb\nc,y\nd,x\n", {"header": False}, "label is missing in row 2"),
        ("p,q,r\na,b,c\nd,e,f\n", {}, "unclear which column.*0 'p', 1 'q', 2 'r'.*text="),
        ("text,label\na,x\nb,X\n", {}, "one class only.*label_names"),
        ("text,label\na,x\nb,z\n", {"label_names": ["x", "y"]}, "Row 3 has the label 'z'"),
        ("text,label\na,x\nb,y\n", {"label": "kind"}, "matches none.*0 'text', 1 'label'"),
        ("first,x\nsecond,y\nthird,x\nlast,y\n", {}, "pass header=False"),
        ("text,label\na,x\nb, c,y\nd,y\n", {}, "row 3, so their labels cannot be trusted"),
        ('text,label\n"open,x\nb,y\nc,x\n', {}, "Row 2.*quotation mark.*quoted=False"),
        (b"text,label\n\x81\x8d\xe9,x\nb,y\n", {}, "encoding.*encoding='latin-1'"),
        (b"text,label\n\xe9,x\n", {"encoding": "utf-8"}, "cannot be read with encoding='utf-8'"),
        ("", {}, "no rows of data"),
        ("text,label\n", {}, "no rows of data"),
    ],
)
def test_bad_tables(tmp_path, contents, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(written(tmp_path, contents), **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.xlsx", "readable XLSX"),
        ("a.parquet", "readable Parquet"),
        ("a.jsonl", "Row 1"),
        ("a.xls", "XLSX"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        read_table(written(tmp_path, "text,label\n", name))
    with pytest.raises(ValueError, match="There is no file"):
        read_table(tmp_path / "absent.csv")


def test_the_size_limit_counts_a_spreadsheet_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("batchlab.files.opening.SIZE_LIMIT", 1_000_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sheet.xml", " " * 2_000_000)
    repeated = save(tmp_path / "a.parquet", [CLEAN[0], *[["a" * 1000, "x"]] * 2000])
    for path in (tmp_path / "a.xlsx", repeated, written(tmp_path, "a,b\n" * 500_000)):
        with pytest.raises(ValueError, match="the limit is 1 MB"):
            read_table(path)


CONLL = '-DOCSTART- -X- O\n\n# id = 1\n# SYM O\n" SYM O\n\t\n'
CONLL += "New NNP B-LOC\nYork NNP I-LOC\n\n\n\xa0 X O"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", [CONLL, CONLL.replace("\n", " \r\n"), CONLL.replace(" SYM ", "\tSYM\t")]
)
def test_conll(tmp_path, text, encoding):
    dataset = read_conll(written(tmp_path, text.encode(encoding)))
    assert dataset["tokens"] == [["#", '"'], ["New", "York"], ["\xa0"]]
    assert dataset["ner_tags"] == [[0, 0], [1, 2], [0]]
    assert dataset.features["ner_tags"].feature.names == ["O", "B-LOC", "I-LOC"]


def test_bad_conll(tmp_path):
    with pytest.raises(ValueError, match=r"Row 2 .*'b'.* has 1 of the 2 columns"):
        read_conll(written(tmp_path, "a O\nb\nc B-X\n"))
    with pytest.raises(ValueError, match="Row 2 has the label 'B-Y'"):
        read_conll(written(tmp_path, "a O\nb B-Y\n"), label_names=["O", "B-X"])


def test_exported_texts_stay_text_and_nothing_is_overwritten(tmp_path):
    texts = [*TEXTS, "#N/A", "+1", "@a", "bell\x07\r", "😀好"]
    write_table(tmp_path / "a.xlsx", {"text": texts, "score": range(len(texts))})
    assert {cell.data_type for cell in load_workbook(tmp_path / "a.xlsx").active["A"]} == {"s"}
    with pytest.raises(ValueError, match="Give a new name"):
        write_table(tmp_path / "a.xlsx", {"text": ["other"]})
    assert read_table(tmp_path / "a.xlsx", label=False)["text"] == texts


def test_a_doubtful_class_is_kept_and_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match=r"'n/a' \(row 5\) may be a slip"):
        assert len(read_table(written(tmp_path, "text,label\na,0\nb,1\nc,1\nd,n/a\n"))) == 4
    with pytest.warns(UserWarning, match=r"'good\.' \(row 2\)"):
        read_table(written(tmp_path, "text,label\na,good.\n" + "b,good\nc,bad\n" * 30))
    wide = read_table(written(tmp_path, "text,label\na,1\nb,\uff11\nc,0\n"))
    assert wide["label"] == [1, 1, 0]
