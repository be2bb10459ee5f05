"""Find the shell commands that are printed in the README and in docs/."""

import itertools
import re
import shlex

from kit import ROOT
from markdown_it import MarkdownIt

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_SHELLS = ("sh", "bash", "shell", "console")
# Outside a shell code block, a line of code counts as a command if it starts with one of these
# programs and has an argument. So `make run` is a command, but `make` alone is not.
_PROGRAM = re.compile(
    r"([A-Z_]+=\S+ )*(python3?|opencl-runner|make|pip|uv|conda|apt|apt-get|brew|sudo|source|ssh"
    r"|git|mlflow|pytest|sbatch|srun|squeue|scancel|sacct) \S"
)


def tokens(page):
    """Yield the Markdown tokens of a page, including inline ones such as links and code."""
    for token in MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8")):
        yield from token.children or [token]


def commands(page):
    """Yield each shell command on a page as one line, without its trailing comment."""
    for token in tokens(page):
        if token.type in ("fence", "code_block", "code_inline"):
            for line in re.sub(r" *\\\n *", " ", token.content).splitlines():
                command = re.sub(r"(^|\s+)# .*", "", line).strip()
                if command and (token.info in _SHELLS or _PROGRAM.match(command)):
                    yield command


def runner_arguments(command):
    """Return the arguments after `python -m runner`, up to any redirection or pipe.

    Return None if the command runs another program.
    """
    if match := re.match(r"([A-Z_]+=\S+ )*(python -m runner|opencl-runner) (.+)", command):
        words = shlex.split(match[3])
        return list(itertools.takewhile(lambda word: word not in (">", ">>", "|", "&"), words))
    return None
