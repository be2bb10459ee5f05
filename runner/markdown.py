"""Write text, code blocks and tables in Markdown, so that no part of the text becomes markup."""

import re
from collections.abc import Iterable, Sequence

# An underscore inside a word, as in local_size, does not start emphasis, so it is not escaped. A
# colon is escaped in a web address, and in the name of an emoji, such as :fire:.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|(?!\d\d:)[\w+-]+:)|(?<=www)\."
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text(words: str) -> str:
    """Escape `words` and join them into one line.

    The result must follow other text on its line, because a leading `#` or `-` is not escaped.
    """
    # Markup is escaped as HTML character references, such as `&#42;`, because Markdown dialects
    # disagree on which characters a backslash can escape.
    line = _CONTROLS.sub("", " ".join(words.split()))
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)


def block(lines: str) -> str:
    """Put `lines` in a code block whose fence is longer than any run of backticks in them."""
    lines = _CONTROLS.sub("", lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}\n{lines}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(text, cells))} |" for cells in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])
