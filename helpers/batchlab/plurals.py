"""A count with its noun, for reports and titles."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" or "1,024 rows". Give `plural` where adding an s is wrong."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"
