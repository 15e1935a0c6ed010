"""Finds the pages, and the code in them. A lesson's notebook is read as a Markdown page."""

import json
import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from textwrap import dedent, indent

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

_FENCE = re.compile(r"^(?P<indent> *)(?P<fence>`{3,})(?P<info>.*)\n(?P<code>(?s:.*?))^(?P=indent)(?P=fence) *$", re.M)


@dataclass(frozen=True)
class Block:
    """A fenced block of Python: its code, its first line's number, its indent, and where it ends in the page."""

    code: str
    line: int
    indent: str
    end: int


def sources() -> list[Path]:
    """The README, every page and every lesson."""
    notebooks = [path for path in DOCS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    return [ROOT / "README.md", *sorted([*DOCS.rglob("*.md"), *notebooks])]


def read(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    return _notebook_as_markdown(json.loads(text)["cells"]) if path.suffix == ".ipynb" else text


def blocks(markdown: str) -> list[Block]:
    """The blocks fenced as `python`. Those fenced as `py` are for reading only."""
    return [
        Block(dedent(match["code"]), markdown.count("\n", 0, match.start("code")) + 1, match["indent"], match.end())
        for match in _FENCE.finditer(markdown)
        if match["info"].split()[:1] == ["python"]
    ]


def _notebook_as_markdown(cells: list[dict]) -> str:
    """Cells tagged "solution" are folded away."""
    parts = []
    for is_solution, group in groupby(cells, lambda cell: "solution" in cell["metadata"].get("tags", ())):
        text = "\n\n".join(map(_cell_as_markdown, group))
        folded = '??? success "Solution"\n\n' + indent(text.removeprefix("**Solution.** "), "    ")
        parts.append(folded if is_solution else text)
    return "\n\n".join(parts) + "\n"


def _cell_as_markdown(cell: dict) -> str:
    source = "".join(cell["source"]).strip()
    return f"```python\n{source}\n```" if cell["cell_type"] == "code" else source.replace(".ipynb)", ".md)")
