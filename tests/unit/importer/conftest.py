from tests.support.importing import imported, linted, script_file  # noqa: F401
