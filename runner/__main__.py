"""The entry point of `python -m runner`."""

import sys

from runner.cli.main import main

sys.exit(main())
