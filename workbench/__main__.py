"""Runs the command line for `python -m workbench`."""

import sys

from workbench.cli import main

sys.exit(main())
