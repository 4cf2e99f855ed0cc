#!/usr/bin/env python3
"""The wheel's `ilk` command: becomes the native program, which lies in the package beside libilk.

Only the installer knows the path from the scripts folder to the package, so no RPATH could span it.
Finding the package does not import it, which spares the time that NumPy takes to load.
"""

import os
import signal
import sys
from importlib.machinery import PathFinder

package = PathFinder.find_spec("ilk")
if package is None or package.origin is None:
    sys.exit(f"ilk: the package is missing from {sys.executable}: install ilk again")
for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would keep that
    signal.signal(number, signal.SIG_DFL)
os.execv(package.origin.removesuffix("__init__.py") + "bin/ilk", ["ilk", *sys.argv[1:]])
