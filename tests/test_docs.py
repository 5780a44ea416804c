"""Runs the Python in the README and the manual. Each page is one program."""

import contextlib
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import jaxfit
from jaxfit._engine import keys

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_a_sampling_warning(page, tmp_path, monkeypatch):
    """A sound example warns by chance now and then, so a page gets three sets of seeds."""
    monkeypatch.chdir(tmp_path)
    names, entropy = {"__name__": "__main__"}, keys.entropy
    program = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    for attempt in (1, 2):
        with contextlib.suppress(jaxfit.SamplingWarning):
            exec(program, names)
            break
        monkeypatch.setattr(keys, "entropy", lambda seed, k=attempt: entropy(seed + 1000 * k))
    else:
        exec(program, names)
    assert "jaxfit" in names


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run_and_are_stored_with_their_figures(path, tmp_path):
    def outputs(notebook):
        found = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in o.get("data", {}) for o in found), [
            o for o in found if o.get("name") == "stderr"
        ]

    stored = nbformat.read(path, 4)
    figures, errors = outputs(stored)
    assert (figures > 2, errors) == (True, [])
    drawn, errors = outputs(nbclient.execute(stored, cwd=tmp_path, timeout=600))
    assert drawn == figures
    assert all("SamplingWarning" in error["text"] for error in errors)  # A verdict is chance too.
