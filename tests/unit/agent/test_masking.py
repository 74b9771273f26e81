"""A log holds all that the program printed, less its secrets, or the run says that it does not."""

from urllib.parse import quote

import pytest

from runpack.agent.masking import Masker


@pytest.mark.parametrize("size", [1, 2, 3, 7, 100])
def test_masking_does_not_depend_on_where_the_output_is_cut(size):
    masker = Masker(["abcabcab", "abcabcab-longer", "1", "first line\nsecond line"])
    text = b"1 abcabcab abcabcab-longer aabcabcabc > second line abcabc"

    pieces = [masker.feed(text[start : start + size]) for start in range(0, len(text), size)]

    assert b"".join([*pieces, masker.feed(b"")]) == b"1 *** *** a***c > *** abcabc"


def test_a_secret_is_masked_as_a_url_spells_it():
    secret = "".join(map(chr, range(1, 300)))
    assert Masker([secret]).feed(f"?key={quote(secret, safe='')}\n".encode()) == b"?key=***\n"
