"""What the tests that build the package share."""

import os

from tests.stack.system import area


def with_zigs_cache():
    """An environment in which zig keeps the parts of the C library that it makes for each kind of machine."""
    return os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(area("tools") / "zig-cache")}
