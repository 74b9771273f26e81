"""The manual's page of commands is written from the code."""

from docs.command_reference import PAGE, render


def test_the_page_of_commands_is_up_to_date():
    assert PAGE.read_text() == render(), "Run `make docs`."


def test_the_page_gives_usage_defaults_and_repeatable_flags_and_no_hidden_ones():
    sections = {section.split("\n")[0]: section for section in render().split("### ")}
    assert "runpack build [RECIPE] [-- COMMAND...]\n" in sections["build"]
    assert "runpack export RUN --output FILE [PATTERN]...\n" in sections["export"]
    assert "| `-o, --bundle FILE` | Where to write. Default: `bundle.tar`. |" in sections["build"]
    assert "| `--set NAME=VALUE` | Change a parameter. May be repeated. |" in sections["run"]
    assert r"`--path NAME=DIR\|RUN`" in sections["run"]
    assert "`--wait`" in sections["run"] and "`--wait`" not in sections["reproduce"]
