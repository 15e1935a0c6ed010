"""Keeps the manual short: everything in docs/ but the lessons, the method pages and the API reference.

A word is a run of characters between spaces that has a letter or a digit. So headings, code, formulas and the numbers
in tables count, and so does each table that a page includes. Markup that a reader does not see does not count: bars
and rules of tables, fences, front matter, and the addresses of links. Nor does what the examples print when they run.
"""

import re

from validation.docs.pages import DOCS, ROOT

MOST_PAGES, MOST_WORDS = 20, 20_000
EXEMPT = {"lessons", "methods", "api"}
INCLUDE = re.compile(r'^ *--8<-- "(.+)"$', re.M)


def count_words(markdown, root=ROOT):
    text = INCLUDE.sub(lambda line: (root / line[1]).read_text(encoding="utf-8"), markdown)
    text = re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.S)
    text = re.sub(r"^ *```.*$|(?<=\])\([^)\s]*\)", "", text, flags=re.M)
    return sum(any(map(str.isalnum, word)) for word in text.replace("|", " ").split())


def manual():
    """Each page's text. A generated table that no page includes is a page of its own."""
    texts = {path: path.read_text(encoding="utf-8") for path in DOCS.rglob("*.md")}
    included = {ROOT / name for text in texts.values() for name in INCLUDE.findall(text)}
    return {
        path.relative_to(DOCS).as_posix(): text
        for path, text in texts.items()
        if path not in included and path.relative_to(DOCS).parts[0] not in EXEMPT
    }


def test_words_are_counted_as_a_reader_sees_them(tmp_path):
    (tmp_path / "table.md").write_text("|Set|Error|\n|---|---|\n| wine | 4.9 ± 0.6 |\n", encoding="utf-8")
    page = '---\nshow_output: true\n---\n# Top\nSee [a page](a.md#b).\n\n```python\nx = f(y)\n```\n--8<-- "table.md"\n'
    assert count_words(page, tmp_path) == 1 + 3 + 2 + 5


def test_the_manual_has_few_pages():
    pages = manual()
    assert "index.md" in pages
    assert len(pages) <= MOST_PAGES, sorted(pages)


def test_the_manual_has_few_words():
    words = {name: count_words(text) for name, text in manual().items()}
    assert sum(words.values()) <= MOST_WORDS, words
