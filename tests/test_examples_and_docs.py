"""The examples and the manual's code run as written, from an empty folder."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

EXAMPLES = sorted(ROOT.glob("examples/*.py"))
TOURISM = Path.home() / ".darts/datasets/australian_tourism.csv"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_and_shows_its_result(path):
    if path.stem == "demand_planning" and not TOURISM.exists():
        pytest.skip("Darts has not downloaded its data")
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "MPLBACKEND": "agg",
        "OMP_NUM_THREADS": "1",
    }
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr
    assert re.search(r"\d", run.stdout)
    assert "nan" not in run.stdout.lower().split()
    if path.stem == "quickstart":
        *ours, naive = (float(line.split()[-1]) for line in run.stdout.splitlines()[1:4])
        assert max(ours) < naive / 2
        assert Path("quickstart.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.stem
)
def test_a_pages_code_runs(page):
    exec(compile(code_of(page), page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_argument_reference_is_current():
    page = runpy.run_path(ROOT / "docs/arguments.py")["page"]()
    assert page == (ROOT / "docs/arguments.md").read_text(), "Run `python docs/arguments.py`."
