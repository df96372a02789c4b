"""Small files for the tests of the readers."""

import csv
import json

import pandas as pd
from openpyxl import Workbook

from batchlab import read_table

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
    elif path.suffix == ".json":
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        path.write_text(json.dumps(records, indent=2, ensure_ascii=False), encoding)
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


def labelled(tmp_path, labels, ending="jsonl", **options):
    rows = [[f"text {n}", label] for n, label in enumerate(labels)]
    dataset = read_table(save(tmp_path / f"a.{ending}", [CLEAN[0], *rows]), **options)
    feature = dataset.features["label"]
    return list(dataset["label"]), getattr(getattr(feature, "feature", feature), "names", None)
