import re
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SMALL = {
    r"EPISODES, UPDATES = .*": "EPISODES, UPDATES = 14, 200",
    r"EPISODES = .*": "EPISODES = 6400",
    r"updates=UPDATES": "updates=UPDATES, candidates=4",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_at_a_small_size_on_the_public_api_and_shows_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert "%pip install" in notebook.cells[0].source
    for cell in notebook.cells:
        assert not re.search(r"(from|import) causal_jax\.", cell.source)
        for pattern, small in SMALL.items():
            cell.source = re.sub(pattern, small, cell.source)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any(kind.startswith("image/") for data in shown for kind in data)
    assert all("image/png" in data for data in shown if "Figure" in data.get("text/plain", ""))
