"""The page on sweeps runs, shrunk, and lists the studies that there are."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

from metarl.tools import sweep_launch

SCRIPTS = Path(__file__).parents[2] / "experiments"


@pytest.mark.exhaustive
def test_the_examples_run(page, tiny_settings, monkeypatch):
    module = import_module("metarl.tools.sweep")
    plan = module.plan

    def smaller(declared, out):
        assert len(plan(declared, out)) == 12
        settings = declared["settings"] | tiny_settings | {"eval.final": True}
        return plan(
            declared | {"settings": settings, "grid": declared["grid"] | {"seed": [0]}}, out
        )

    monkeypatch.setattr(module, "plan", smaller)
    monkeypatch.setattr(
        sweep_launch, "in_process", lambda order, *_, **__: sweep_launch.here(order, False)
    )
    assert page("docs/sweeps.md").run()["ended"].failures == {}
    assert Path("runs/rates/promp/inner.lr=0.2/seed-0/evaluation.json").exists()
    for folder in ("runs/rates/plots", "runs/baselines/plots", "figures"):
        assert Path(folder, "adaptation.pdf").exists()


def test_the_table_of_studies_is_the_scripts(page, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    rows = re.findall(r"^\| (`\w+\.py`.*?) \|(.*)$", page("docs/baselines.md").text, re.MULTILINE)
    listed = {}
    for scripts, studies in rows:
        for name in re.findall("`(.+?)`", scripts):
            listed[name] = set(re.findall("`(.+?)`", studies))
    for path in SCRIPTS.glob("*.py"):
        if "STUDIES = " in path.read_text() and listed[path.name] != {"--help"}:
            assert set(runpy.run_path(str(path))["STUDIES"]) <= listed[path.name], path.name
