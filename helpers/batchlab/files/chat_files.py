"""`read_chats`: reads conversations in the common formats into lists of messages."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.files.formats import JsonCell, json_records
from batchlab.files.opening import PathLike, check_density, existing_file
from batchlab.files.table import record_table

if TYPE_CHECKING:
    from datasets import Dataset

MESSAGE_KEYS = ("messages", "conversations", "conversation")
ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
}


def read_chats(
    path: PathLike, *, encoding: str | None = None, answered: bool = True, origin: bool = False
) -> Dataset:
    """Read conversations from a JSON, JSONL or Parquet file.

    A row has `messages` with `role` and `content`, ShareGPT's `conversations` with `from` and
    `value`, or Alpaca's `instruction`, `input` and `output`.

    Args:
        path: The file.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        answered: Whether every conversation must have a reply from the assistant.
        origin: Whether to add `row`, the row's number in the file, and `cells`, its other fields.

    Returns:
        A `Dataset` with `messages`: lists of dicts with `role` and `content`, for `encode_chats`.

    Raises:
        ValueError: If a row is malformed. The message names the row.

    Example:
        >>> from pathlib import Path
        >>> import batchlab
        >>> _ = Path("chats.jsonl").write_text('{"instruction": "2 + 2?", "output": "4"}')
        >>> batchlab.read_chats("chats.jsonl")[0]["messages"]
        [{'role': 'user', 'content': '2 + 2?'}, {'role': 'assistant', 'content': '4'}]
    """
    from datasets import Dataset

    file = existing_file(path)
    records = read_records(file, encoding)
    if not records:
        raise ValueError(f"{file.name} has no chats. Give a JSON array, or one chat per line.")
    if all(map(_is_message, records.values())):  # the array is one chat
        records = {1: list(records.values())}
    chats = []
    for row, record in records.items():
        try:
            chats.append(_messages(record))
            roles = {message["role"] for message in chats[-1]}
            if "user" not in roles:
                raise ValueError("it has no message from the user")
            if answered and "assistant" not in roles:
                raise ValueError("it has no reply from the assistant (answered=False allows that)")
        except ValueError as error:
            raise ValueError(
                f"Row {row} of {file.name} is malformed: {error}. Fix or delete that row."
            ) from None
    columns: dict[str, Any] = {"messages": chats}
    if origin:
        fields = [record if isinstance(record, dict) else {} for record in records.values()]
        names = dict.fromkeys(n for x in fields for n in x if n.lower() not in MESSAGE_KEYS)
        check_density(file, len(names) * len(fields), sum(map(len, fields)))
        columns["row"] = list(records)
        if names:
            columns["cells"] = [
                {name: "" if x.get(name) is None else str(x[name]) for name in names}
                for x in fields
            ]
    return Dataset.from_dict(columns)


def read_records(file: Path, encoding: str | None) -> dict[int, Any]:
    if file.suffix.lower() != ".parquet":
        return json_records(file, encoding)
    table = record_table(file, encoding)
    values = (
        (n, [json.loads(x) if isinstance(x, JsonCell) else x for x in r]) for n, r in table.rows
    )
    return {number: dict(zip(table.names, row, strict=True)) for number, row in values}


def is_chat(record: Any) -> bool:
    if isinstance(record, list):
        return any(map(_is_message, record))
    fields = _fields(record)
    listed = any(isinstance(fields.get(name), list) for name in MESSAGE_KEYS)
    alpaca = "instruction" in fields and "label" not in fields
    return listed or alpaca or _is_message(record)


def _fields(record: Any) -> dict[str, Any]:
    """With lower-case keys, and without the nulls that a table format adds for missing fields."""
    fields = record.items() if isinstance(record, dict) else ()
    return {name.strip().lower(): value for name, value in fields if value is not None}


def _is_message(value: Any) -> bool:
    fields = _fields(value)
    speaker = str(fields.get("role", fields.get("from"))).strip().lower()
    return speaker in ROLES and "label" not in fields and bool({"content", "value"} & set(fields))


def _messages(record: Any) -> list[dict[str, str]]:
    fields = {"messages": record} if isinstance(record, list) else _fields(record)
    turns = next((fields[name] for name in MESSAGE_KEYS if fields.get(name)), None)
    if turns is None and "instruction" in fields:
        turns = _alpaca_turns(fields)
    if not isinstance(turns, list):
        raise ValueError("it needs a list under messages or conversations, or an instruction")
    messages = [_message(number, turn) for number, turn in enumerate(turns, 1)]
    system = _text("its system prompt", fields.get("system", ""))
    if system.strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages


def _alpaca_turns(fields: dict[str, Any]) -> list[dict[str, Any]]:
    history = fields.get("history") or []
    if not isinstance(history, list) or not all(
        isinstance(x, list) and len(x) == 2 for x in history
    ):
        raise ValueError("its history is not a list of pairs of a question and a reply")
    given = fields.get("input", fields.get("context", ""))
    parts = (_text("its instruction", fields["instruction"]), _text("its input", given))
    texts = [*(text for pair in history for text in pair), "\n\n".join(filter(str.strip, parts))]
    if (reply := _text("its output", fields.get("output", fields.get("response", "")))).strip():
        texts.append(reply)
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]


def _message(number: int, turn: Any) -> dict[str, str]:
    fields = _fields(turn)
    speaker = fields.get("role", fields.get("from"))
    if speaker is None:
        raise ValueError(f"message {number} needs role and content, or from and value")
    if (role := ROLES.get(str(speaker).strip().lower())) is None:
        raise ValueError(f"message {number} is from {speaker!r}, not system, user or assistant")
    if fields.get("tool_calls") or fields.get("function_call"):
        raise ValueError(f"message {number} calls a tool, and only text is read")
    content = _text(f"message {number}", fields.get("content", fields.get("value")))
    if role != "system" and not content.strip():
        raise ValueError(f"message {number} is empty")
    return {"role": role, "content": content}


def _text(what: str, value: Any) -> str:
    if isinstance(value, list) and all(isinstance(_fields(x).get("text"), str) for x in value):
        return "".join(_fields(part)["text"] for part in value)
    if value is None or isinstance(value, list | dict):
        raise ValueError(f"{what} holds no text")
    return str(value)
