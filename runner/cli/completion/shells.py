"""The flag `--shell-completion`, which prints a shell's script or answers that script's query.

As in Hydra, a query has the command line in the variable COMP_LINE. The answer has one candidate
on each line.
"""

import os
import re
import shlex
from pathlib import Path

from runner.cli.completion.candidates import candidates
from runner.errors import UserError, unknown
from runner.invocation import command

SHELLS = ("bash", "zsh", "fish")
_PROGRAM = re.compile(r"(.*/)?opencl-runner|(-m)?runner")


def shell_completion(words: list[str]) -> None:
    """Carry out `install=SHELL`, `uninstall=SHELL` or `query=SHELL`."""
    action, _, shell = "".join(words[:1]).partition("=")
    if len(words) != 1 or action not in ("install", "uninstall", "query"):
        raise UserError(
            f'To install Tab completion, run: eval "$({command("-sc", "install=bash")})". '
            "The other shells are zsh and fish, and uninstall=SHELL removes it."
        )
    if shell not in SHELLS:
        raise UserError(unknown("shell", shell, SHELLS))
    if action == "query":
        print("".join(f"{reply}\n" for reply in _replies(shell)), end="")
    else:
        print(Path(__file__).with_name(f"complete.{shell}").read_text(encoding="utf-8"))
        print(f"_opencl_runner_{action}")


def _replies(shell: str) -> list[str]:
    *before, word, open_quote = _split(os.environ.get("COMP_LINE", ""))
    start = next((index for index, each in enumerate(before) if _PROGRAM.fullmatch(each)), 0)
    found = [text for text in candidates(before[start + 1 :], word) if text.isprintable()]
    if shell != "bash" or "COMP_WORD" not in os.environ:
        return found
    # Bash replaces only the part of the word after the last `=` or `:`, and it quotes nothing.
    return [os.environ["COMP_WORD"] + _escaped(text[len(word) :], open_quote) for text in found]


def _split(line: str) -> list[str]:
    """Return the words of an unfinished line, and after them its open quote or empty text."""
    for closing in ("", "'", '"'):
        try:
            *words, last = shlex.split(f"{line}_{closing}")  # The _ keeps an empty last word.
        except ValueError:
            continue
        return [*words, last[:-1], closing]
    return ["", ""]


def _escaped(text: str, open_quote: str) -> str:
    if open_quote == "'":
        return text.replace("'", r"'\''")
    return re.sub(r'[$`"\\]' if open_quote else r"[^\w.,:=/+@%-]", r"\\\g<0>", text)
