"""What the scripts in tools/ share."""

import sys

# Here, since an older Python cannot even import the rest.
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"error: Python 3.11 or later is needed, and this is {sys.version.split()[0]}")
