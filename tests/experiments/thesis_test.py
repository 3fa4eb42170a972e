import json
import subprocess
import sys

import pytest

from experiments import runs, thesis

VARIANTS = "weighted sampling fully_connected true_graph buffered prebuffered iterated default"


@pytest.mark.slow
def test_the_quick_setting_makes_every_figure_and_redoes_nothing(tmp_path, hasty_environment):
    command = [sys.executable, "-m", "experiments.thesis", "--quick", f"--out={tmp_path}"]
    subprocess.run(command, env=hasty_environment, check=True)
    out = tmp_path / "quick"
    report = json.loads((out / "report.json").read_text())
    assert set(VARIANTS.split()) <= report["f1"].keys() == report["test_mse"].keys()
    assert report["f1"]["true_graph"] == 1 and report["edge_share"]["fully_connected"] == 1
    assert report["switching"]["right_for_each_action"] > 0.95
    assert report["time_variance"]["share_between_groups"] == 0
    assert all((out / f"figure_4_{number}.png").exists() for number in range(1, 14))

    (out / "runs" / "sampling-0.json").unlink()
    done = runs.finish(out, dict.fromkeys(thesis.list_runs(thesis.QUICK), lambda seed: "anew"), 1)
    assert [name for name, seeds in done.items() if seeds == ["anew"]] == ["sampling"]
