"""Text for a Markdown page, in which nothing is read as markup."""

import re
from collections.abc import Iterable, Sequence

# An underscore inside a word is no emphasis, and `local_size` reads better bare.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text(words: str) -> str:
    """On one line, to follow other text on that line."""
    # Character references, since dialects disagree on what a backslash may escape.
    line = _CONTROLS.sub("", " ".join(words.split()))
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)


def block(lines: str) -> str:
    lines = _CONTROLS.sub("", lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}\n{lines}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(text, cells))} |" for cells in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])
