"""`python -m rlkit`."""

import os
import sys

if __name__ == "__main__":
    # Python puts the working directory first, and that may be a run from someone else.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from rlkit.cli import main

    sys.exit(main())
