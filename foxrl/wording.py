"""Numbers, lists and tables as messages and the console print them."""

from collections.abc import Mapping, Sequence


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{share:+,.2%}" if abs(share) < 1e4 else f"{share + 1:.2e}x"


def decimal(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def assignments(setting: Mapping[str, float]) -> str:
    return " ".join(f"{key}={value:g}" for key, value in setting.items())


def named(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={str(value).lower()}" for key, value in settings.items())


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Align rows in columns. The first `left` are text, and the others numbers."""
    rows = [[cell.replace("\n", "?") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [(str.ljust if index < left else str.rjust, width) for index, width in enumerate(widths)]
    lines = ("  ".join(pad(cell, width) for cell, (pad, width) in zip(row, aligned, strict=True)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
