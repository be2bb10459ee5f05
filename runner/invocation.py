"""Write the commands that messages suggest to the user."""

import shlex
import sys
from pathlib import Path

_SCRIPT = "opencl-runner"


def command(*words: object) -> str:
    """Return a command line that starts the runner the same way as this process was started.

    That is either `opencl-runner` or `python -m runner`. After an installation with pipx only the
    first works, because the user's `python` cannot import `runner`.
    """
    program = [_SCRIPT] if Path(sys.argv[0]).name == _SCRIPT else ["python", "-m", "runner"]
    return shlex.join([*program, *map(str, words)])
