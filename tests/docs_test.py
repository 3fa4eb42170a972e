import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WALKTHROUGHS = sorted(ROOT.glob("docs/walkthroughs/*.md"))
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_links_lead_somewhere():
    broken = []
    for page in [*PAGES, *WALKTHROUGHS, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", BLOCK.sub("", read(page))):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, example in BLOCK.findall(read(page)):
        if language == "python":
            exec(example, {})


@pytest.mark.slow
@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
def test_a_walkthrough_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, example in BLOCK.findall(read(page)):
        if language == "python":
            exec(example, names)
        elif language == "sh":
            subprocess.run(["sh", "-ec", example], check=True)
    for written in re.findall(r"`(runs/\S+)`", read(page)):
        assert Path(written).exists()
