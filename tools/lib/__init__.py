"""What the scripts in tools/ share."""

import sys
from pathlib import Path

# Here, since an older Python cannot even import the rest.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"error: Python 3.11 or later is needed, and this is {sys.version.split()[0]}")

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # The scripts import `codegen`.
