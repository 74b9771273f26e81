"""`make demo` freezes this checkout, so a test writes its made-up credentials in two pieces."""

import subprocess

from runpack.credentials.scanner import Scanner
from tests.stack.system import CHECKOUT


def test_nothing_in_the_checkout_stops_a_build():
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    scanner = Scanner({})

    for name in filter(None, listing.split("\0")):
        if (CHECKOUT / name).is_file():
            scanner.scan_file(CHECKOUT / name)

    scanner.raise_if_found()
