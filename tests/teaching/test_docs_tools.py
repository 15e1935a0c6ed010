"""The command that runs the examples. The examples themselves are run by `python -m validation.docs`."""

import json

import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.docs import execute, pages
from validation.docs.__main__ import main

PAGE = """
```python
x = 2
```

```py
never_run()
```

!!! note
    ```python
    print("<b>", x)
    open("litter.txt", "w").close()
    x + 1
    ```
"""


def test_blocks_share_a_namespace_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = execute.run("page", pages.blocks(PAGE))
    assert first == ""
    assert second == '<pre class="printed">&lt;b&gt; 2</pre><pre class="printed">3</pre>'
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("code", "status"), [("assert 1 < 2", 0), ("assert 2 < 1", 1), ("raise SystemExit(0)", 1)])
def test_a_failing_block_fails_the_command(code, status, tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "CACHE", tmp_path)
    (tmp_path / "page.md").write_text(f"```python\n{code}\n```\n")
    assert main([str(tmp_path / "page.md")]) == status


def test_lessons_have_solutions_and_no_stored_output():
    lessons = sorted((pages.DOCS / "lessons").glob("*.ipynb"))
    assert len(lessons) == 11
    for path in lessons:
        code = [cell for cell in json.loads(path.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]
        assert not any(cell["outputs"] for cell in code), path.name
        assert len(pages.blocks(pages.read(path))) == len(code), path.name
        assert pages.read(path).count('??? success "Solution"') >= 2, path.name


def test_the_reference_lists_every_public_name():
    listed = {word for page in (pages.DOCS / "api").glob("*.md") for word in page.read_text(encoding="utf-8").split()}
    public = {f"mtml_convex.{name}" for name in set(mc.__all__) - {"datasets", "formulations"}}
    public |= {f"mtml_convex.datasets.{name}" for name in mc.datasets.__all__}
    public |= {f"mtml_convex.formulations.{name}" for name in set(F.__all__) - set(mc.__all__)}
    assert not public - listed
