"""The check of the built site, on a sound page and on copies with one fault each."""

import re
import shutil
import socket

import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics.line_breaks import with_line_breaks
from mtml_convex.formulations.numerics.mathml import to_mathml

pytest.importorskip("playwright", reason="needs the docs extra")
from validation.docs import browser as checker

PROGRAM = shutil.which("chromium")
pytestmark = [pytest.mark.sweep, pytest.mark.skipif(PROGRAM is None, reason="needs chromium on PATH")]
PLAIN = r"<meta charset=utf-8><hr><details>{}</details><code>\frac $a_b$</code><a href=other.html#there>a</a>"
SHOWING = "part.style.display = shown ? '' : 'none';"
LONG = to_mathml(
    r"\begin{aligned} f = {} & " + " + ".join(rf"\gamma \lVert M_{t} \rVert^2" for t in range(9)) + r"\end{aligned}",
    True,
)
#: What is replaced in the sound page, by what, and the words of every fault that this must cause.
FAULTS = {
    "TeX left as it is": ("<hr>", r"<span class='arithmatex'>\(x\)</span>", "TeX shows as text"),
    "dollars left as they are": ("<hr>", "$ M_t $", "TeX shows as text"),
    "an unknown command": ("<mi>a</mi>", r"<mi>\nope</mi>", "TeX shows as text"),
    "a formula in error": ("<mi>a</mi>", "<merror><mi>a</mi></merror>", "not typeset"),
    "a power of two bases": ("<hr>", "<math><msup><mi>a</mi><mi>b</mi><mn>2</mn></msup></math>", "not typeset"),
    "a hidden formula": ("<hr>", "<math style='display:none'><mi>a</mi></math>", "not typeset"),
    "a fraction on one line": ("<hr>", "<style>details mfrac {display:flex}</style>", "not typeset"),
    "a dead slider": ("oninput=", "title=", "does not change its picture|same text"),
    "a picture that stays": (SHOWING, f"if (part.tagName != 'g') {SHOWING}", "does not change its picture"),
    "a text that stays": (SHOWING, f"if (part.tagName == 'g') {SHOWING}", "same text"),
    "a slider for the mouse alone": ("oninput=", "onkeydown='return false' oninput=", "does not change|same text"),
    "sliders that clash": ("this.parentNode.query", "document.query", "moves another|same text|does not change"),
    "a missing page": ("other.html#", "nowhere.html#", "leads to no file"),
    "a link out of the site": ("other.html#there", "../outside.html", "leads to no file"),
    "a missing anchor": ("#there", "#elsewhere", "no anchor, other.html#elsewhere"),
    "a missing style sheet": ("<hr>", "<link rel=stylesheet href=none.css>", "a file that the site lacks"),
    "a broken image": ("<hr>", "<img src='data:image/png;base64,AAAA'>", "image cannot be drawn"),
    "a script from elsewhere": ("<hr>", "<script src='{server}/a.js'></script>", "asks the network"),
    "a style's request": ("<hr>", "<p style='background:url({server}/a.png)'>a</p>", "asks the network"),
    "a script's request": ("<hr>", "<script>fetch('{server}').catch(() => 0)</script>", "asks the network"),
    "a hint to connect": ("<hr>", "<link rel=preconnect href='{server}'>", "asks the network"),
    "a failing script": ("<hr>", "<script>nope()</script>", "a script failed"),
    "a wide page": ("<hr>", "<p style='width:2000px'>a</p>", "wider than the window"),
    "a page too wide for a phone": ("<hr>", "<p style='width:600px'>a</p>", "at 390 pixels, the page is wider"),
    "a formula that has to be scrolled": (
        "<hr>",
        f"<div style='overflow:auto'>{LONG}</div>",
        "390 pixels, a formula runs off",
    ),
    "a dead search": ("<hr>", "<input aria-label=Search>", "the search finds nothing"),
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """One site, with a sound page and a page for each fault. Only the home page is searched."""
    folder = tmp_path_factory.mktemp("browser")
    plain = PLAIN.format(to_mathml(r"\frac{a}{b} + M_t^2"))
    slider = mc.plots.slider(F.mt_lmnn(mc.datasets.stripe_tasks(2, per_class=4)[0], k=1), gamma=[0.1, 100], tasks=[0])
    # Its tables are wider than a phone, and scroll, as an example's output does on the site.
    conditions = f"<div style='overflow-x:auto'>{slider.results[0].kkt()._repr_html_()}</div>"
    written = {"sound": plain + 2 * slider.html + conditions, "other": "<h1 id=there>a</h1>"}
    written["sound"] = with_line_breaks(written["sound"] + LONG)
    (folder / "outside.html").write_text("")
    (site := folder / "site").mkdir()
    # The pages that ask the network ask this socket, which must hear nothing.
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        for name, (old, new, _) in FAULTS.items():
            page = plain if old in plain else plain + slider.html * (1 + (name == "sliders that clash"))
            assert old in page
            new = new.replace("{server}", f"http://127.0.0.1:{server.getsockname()[1]}")
            written[file_of(name)] = page.replace(old, new)
        for name, page in written.items():
            (site / f"{name}.html").write_text(page, encoding="utf-8")
        patch.setattr(checker, "_SEARCH_MILLISECONDS", 100)
        with checker.chromium(PROGRAM) as browser:
            faults = checker.check_site(browser, site)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    return faults


def file_of(name):
    return "index" if name == "a dead search" else re.sub(r"\W", "-", name)


def test_each_fault_is_found_and_nothing_else(checked):
    by_page = {}
    for page, _, fault in (fault.partition(".html: ") for fault in checked.faults):
        by_page.setdefault(page, []).append(fault)
    assert set(by_page) == set(map(file_of, FAULTS))
    for name, (_, _, words) in FAULTS.items():
        assert any(words.split("|")[0] in fault for fault in by_page[file_of(name)]), name
        assert all(re.search(words, fault) for fault in by_page[file_of(name)]), name
    assert (checked.checked["pages"], checked.checked["sliders"]) == (len(FAULTS) + 2, 8)


def test_the_command_fails_on_a_site_with_nothing_to_check(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        checker.main([str(tmp_path)])
    (tmp_path / "index.html").write_text("<h1>Empty</h1>")
    with pytest.raises(SystemExit, match="2"):
        checker.main([str(tmp_path), "--browser", "no-such-browser"])
    assert checker.main([str(tmp_path), "--screenshots", str(tmp_path / "pictures")]) == 1
    assert capsys.readouterr().out.splitlines()[:4] == [
        f"the site has no {k}" for k in ("formulas", "sliders", "links", "search box")
    ]
    assert (tmp_path / "pictures" / "index.png").stat().st_size
