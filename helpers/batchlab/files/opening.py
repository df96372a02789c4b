"""From a path to text, within the size limit."""

import os
from pathlib import Path

SIZE_LIMIT = 1_000_000_000
PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"There is no file {file.resolve()}. Check the name and the folder.")
    check_size(file, file.stat().st_size)
    return file


def check_size(file: Path, size: int) -> None:
    if size > SIZE_LIMIT:
        raise ValueError(
            f"{file.name} holds {size / 1e6:,.0f} MB of data, and the limit is "
            f"{SIZE_LIMIT / 1e6:,.0f} MB. Split the file, or stream it as in lesson 12."
        )


def read_text(file: Path, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    data = file.read_bytes()
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{file.name} cannot be read with encoding={encoding!r}: {error}."
            ) from None
    # Of these three, whichever decodes will do: emoji and markup must not count as garbling.
    best = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=20).best()
    if best is None or "\0" in str(best):
        raise ValueError(
            f"The encoding of {file.name} is not UTF-8, UTF-16 or Windows-1252. Name it, as in "
            "encoding='latin-1', or save the file as UTF-8."
        )
    return str(best).removeprefix("\ufeff")
