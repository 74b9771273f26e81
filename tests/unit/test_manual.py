"""A reader can follow every link of the Markdown files, and reach every page from the README."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.stack.system import CHECKOUT

# Not recipes/**, where the READMEs have people make a venv.
PATTERNS = ("*.md", "docs/**/*.md", "recipes/*.md", "recipes/*/*.md", "tests/**/*.md")


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """Each relative link of a page, as the file that it leads to and its anchor."""
    for block in parse(page):
        for token in block.children or ():
            url = urlsplit(token.attrGet("href") or token.attrGet("src") or "")
            if not url.scheme and (url.path or url.fragment):
                yield (page.parent / unquote(url.path) if url.path else page).resolve(), url.fragment


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    titles = [inline.content for opening, inline in pairwise(parse(page)) if opening.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_every_relative_link_and_anchor_resolves():
    pages = [page for pattern in PATTERNS for page in CHECKOUT.glob(pattern)]
    assert CHECKOUT / "docs/tutorial.md" in pages
    assert {str(page.relative_to(CHECKOUT)): broken for page in pages if (broken := broken_links(page))} == {}


def test_a_missing_file_or_heading_is_found_but_not_in_code(tmp_path):
    (tmp_path / "other.md").write_text("# What `-o` does\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n[a](other.md#what--o-does) [b](#top) [c](https://example.org/x) `[d](code.md)`\n\n"
        "| [e](gone.md) | [f](other.md#comment) [g](#bottom) |\n|---|---|\n"
    )
    assert broken_links(page) == ["gone.md#", "other.md#comment", "page.md#bottom"]


def test_the_readme_leads_to_every_page():
    assert set(CHECKOUT.glob("docs/**/*.md")) <= {file for file, _anchor in links(CHECKOUT / "README.md")}
