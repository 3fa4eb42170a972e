import json

import pytest

from experiments import thesis

VARIANTS = "weighted sampling fully_connected true_graph buffered prebuffered iterated default"


@pytest.mark.xdist_group("thesis")
def test_the_quick_setting_makes_every_figure_and_redoes_nothing(tmp_path, capsys):
    thesis.reproduce(tmp_path, thesis.QUICK, seeds=1, parallel=False)
    report = json.loads((tmp_path / "report.json").read_text())
    assert set(VARIANTS.split()) <= report["f1"].keys() == report["test_mse"].keys()
    assert report["f1"]["true_graph"] == 1 and report["edge_share"]["fully_connected"] == 1
    assert report["switching"]["right_for_each_action"] > 0.95
    assert report["time_variance"]["share_between_groups"] == 0
    assert all((tmp_path / f"figure_4_{number}.png").exists() for number in range(1, 14))

    (tmp_path / "runs" / "sampling-0.json").unlink()
    capsys.readouterr()
    done = thesis.runs.finish(tmp_path, thesis.list_runs(thesis.QUICK), 1)
    assert len(capsys.readouterr().out.splitlines()) == 1
    assert done["sampling"][0]["test_mse"] == report["test_mse"]["sampling"]
