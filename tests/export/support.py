"""What the tests of export share."""

import contextlib
import io
import os
import runpy
from pathlib import Path

import pytest
from hypothesis import strategies as st

from validation import outside_solvers as outside

FIXTURES = Path(__file__).parent / "fixtures"

needs_csdp = pytest.mark.skipif(not outside.is_installed(outside.csdp), reason="needs CSDP (Debian: coinor-csdp)")
needs_dsdp = pytest.mark.skipif(not outside.is_installed(outside.dsdp), reason="needs DSDP (Debian: dsdp)")
needs_sdpa = pytest.mark.skipif(not outside.is_installed(outside.sdpa), reason="needs SDPA (Debian: sdpa)")
needs_sedumipy = pytest.mark.skipif(not outside.is_installed(outside.sedumipy), reason="needs the package sedumipy")
needs_mosek = pytest.mark.skipif(
    not outside.is_installed(outside.mosek_as_parser), reason="needs the mosek package, though no licence"
)
needs_copt = pytest.mark.skipif(
    not (os.environ.get("MTML_TEST_COPT") and outside.is_installed(outside.copt)),
    reason="needs coptpy and MTML_TEST_COPT=1, since COPT's free mode is for non-commercial use",
)


def opt_in(solver):
    """The mark of a test that runs Gurobi, CPLEX or Xpress."""
    wanted = os.environ.get("MTML_TEST_COMMERCIAL") and outside.is_installed(getattr(outside, solver))
    reason = f"needs {solver} and MTML_TEST_COMMERCIAL=1, since the licence in its package limits its use"
    return pytest.mark.skipif(not wanted, reason=reason)


def run_script(path):
    """Run an exported script in this process, which saves importing CVXPY again."""
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(path))["main"]()
    return path.with_suffix(".solution.npz")


@st.composite
def damaged(draw, content):
    """`content` with a few stretches cut out, repeated or written over."""
    words = st.sampled_from([b"nan", b"1e999", b"1e200", b"-", b"\n", b"null", b"[]", b"9" * 400, b"\xff", b"\xd9\xa3"])
    for _ in range(draw(st.integers(1, 3))):
        start = int(draw(st.floats(0, 1)) * len(content))
        stop = start + draw(st.integers(0, 80))
        patch = draw(st.binary(max_size=4) | words | st.just(2 * content[start:stop]))
        content = content[:start] + patch + content[stop:]
    return content
