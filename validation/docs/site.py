"""MkDocs hooks: a page for each lesson, output under the examples, formulas as MathML, and search from disk."""

import json
import logging
import re
from html import unescape
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from mtml_convex.formulations.numerics.mathml import to_mathml
from validation.docs import execute, pages

__all__ = ["on_files", "on_page_content", "on_page_markdown", "on_post_build"]

# MkDocs counts the warnings of loggers under its own, and a strict build fails on them.
_log = logging.getLogger("mkdocs.hooks.site")
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.S)
_SLOT = re.compile(r"<p>OUTPUT-OF-BLOCK-(\d+)</p>")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for notebook in [file for file in files if file.src_uri.endswith(".ipynb")]:
        path = Path(notebook.src_uri)
        title, body = pages.read(Path(config.docs_dir) / path).split("\n", 1)
        link = f"[Download this lesson as a notebook]({path.name}){{ .md-button download }}"
        content = f"---\nshow_output: true\n---\n{title}\n\n{link}\n{body}"
        files.append(File.generated(config, path.with_suffix(".md").as_posix(), content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """On a page that asks for it, run the blocks and leave a slot under each for its output."""
    if not page.meta.get("show_output"):
        return markdown
    blocks = pages.blocks(markdown)
    page.meta["outputs"] = execute.outputs(page.file.src_uri, blocks, reuse=True)
    for number, block in reversed(list(enumerate(blocks))):
        if page.meta["outputs"][number]:
            markdown = f"{markdown[: block.end]}\n\n{block.indent}OUTPUT-OF-BLOCK-{number}\n{markdown[block.end :]}"
    return markdown


def on_page_content(html: str, page: Page, **_: object) -> str:
    def typeset(match: re.Match[str]) -> str:
        try:
            return f'<{match[1]} class="formula">{to_mathml(unescape(match[2]), match[1] == "div")}</{match[1]}>'
        except ValueError as error:
            _log.warning("%s: %s", page.file.src_uri, error)
            return match[0]

    html = _FORMULA.sub(typeset, html)
    return _SLOT.sub(lambda slot: f'<div class="output">{page.meta["outputs"][int(slot[1])]}</div>', html)


def on_post_build(config: MkDocsConfig) -> None:
    """From disk the theme reads its index as a script. docs/style/search-from-disk.js needs the worker there too."""
    site = Path(config.site_dir)
    (worker,) = site.glob("assets/javascripts/workers/search.*.min.js")
    index, source = (path.read_text(encoding="utf-8") for path in (site / "search" / "search_index.json", worker))
    script = f"var __index = {index};\nvar __worker = {json.dumps(source)};\n"
    (site / "search" / "search_index.js").write_text(script, encoding="utf-8")
