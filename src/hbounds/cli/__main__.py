"""`python -m hbounds.cli` is the `hbounds` command."""

import sys

from hbounds.cli import main

sys.exit(main())
