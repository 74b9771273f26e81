import time


def wait_for(predicate, timeout, what):
    """Poll until `predicate()` is true, and return its value. `what` completes "waited for ..."."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(0.1)
    return value
