import os
import re
import shutil
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
QUICK = "1_find_the_graph"
COLAB = ROOT / "tests/colab.txt"
SMALL = {
    r"EPISODES, UPDATES = .*": "EPISODES, UPDATES = 14, 200",
    r"EPISODES = .*": "EPISODES = 6400",
    r"FRAMES, UPDATES = .*": "FRAMES, UPDATES = 1500, 500",
    r"AGENT_STEPS = .*": "AGENT_STEPS = 3000, 1000, 2100",
    r"updates=UPDATES": "updates=UPDATES, candidates=4",
}


def read_small(path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        for pattern, small in SMALL.items():
            cell.source = re.sub(pattern, small, cell.source)
    return notebook


def assert_it_shows_pictures(notebook):
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any(kind.startswith("image/") for data in shown for kind in data)
    assert all("image/png" in data for data in shown if "Figure" in data.get("text/plain", ""))


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[pytest.mark.slow] * (p.stem != QUICK), id=p.stem) for p in NOTEBOOKS],
)
def test_it_runs_at_a_small_size_and_shows_pictures(path, tmp_path):
    assert_it_shows_pictures(nbclient.execute(read_small(path), cwd=tmp_path))


def test_all_install_alike_and_use_only_the_public_api():
    install = read_small(NOTEBOOKS[0]).cells[0].source
    for notebook in map(read_small, NOTEBOOKS):
        assert notebook.cells[0].source.startswith(install)
        for cell in notebook.cells:
            assert not re.search(r"(from|import) causal_jax\.(?!\w+\.(gym|sb3) )", cell.source)


def test_the_ranges_in_setup_allow_what_colab_has():
    colab = dict(re.findall(r"^(\S+)==(\S+)", COLAB.read_text(), re.MULTILINE))
    listed = re.findall(r'"([a-z][^"]*>=[^"]+)"', (ROOT / "setup.py").read_text())
    shared = [need for need in map(Requirement, listed) if need.name in colab]
    assert {"jax", "jaxlib", "numpy"} <= {need.name for need in shared}
    assert not [str(need) for need in shared if colab[need.name] not in need.specifier]


@pytest.mark.slow
@pytest.mark.skipif("COLAB_PYTHON" not in os.environ, reason="set COLAB_PYTHON to a Python 3.12")
def test_it_installs_under_a_running_kernel_like_colabs_and_replaces_nothing(tmp_path, monkeypatch):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "colab/share/jupyter"))
    python, source = tmp_path / "colab/bin/python", tmp_path / "my source"
    run(os.environ["COLAB_PYTHON"], "-m", "venv", "colab")
    run(python, "-m", "pip", "install", "--no-compile", "--requirement", COLAB)
    run(python, "-m", "ipykernel", "install", "--sys-prefix", "--name=colab")
    before = set(run(python, "-m", "pip", "freeze").split())
    shutil.copytree(ROOT / "causal_jax", source / "causal_jax")
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)

    notebook = read_small(NOTEBOOKS[0])
    first = notebook.cells[0]
    first.source = first.source.replace('SOURCE = ""', f'SOURCE = "{source}"')
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import matplotlib.pyplot, numpy, pandas"))
    assert_it_shows_pictures(nbclient.execute(notebook, cwd=tmp_path, kernel_name="colab"))
    assert before < set(run(python, "-m", "pip", "freeze").split())
