"""A built-in method lives in its folder alone."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import metarl

PACKAGE = Path(metarl.__file__).parent
PROGRAM = """
import sys
import metarl
from metarl.cli.main import main
from metarl.methods import registry

assert metarl.__file__.startswith(sys.argv[1])
assert sys.argv[2] not in registry.METHODS
assert main(["list"]) == 0
small = ["--iterations=1", "--batch.tasks=2", "--batch.episodes=2", "--eval.tasks=2"]
assert main(["train", "maml-trpo", "navigation", "--out=run", "--eval.episodes=2", *small]) == 0
assert main(["resume", "run", "--iterations=2"]) == 0
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("folders", "method"),
    [
        (["off_policy", "pearl", "dnc", "gmps", "rl2", "recurrent"], "sac"),
        *(slow([name], name) for name in ("pearl", "dnc", "gmps", "rl2", "varibad", "cavia")),
        slow(["recurrent"], "recurrent-sac"),
    ],
)
def test_a_method_goes_with_its_folder_and_its_line(folders, method, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "metarl")
    registry = copy / "methods/registry.py"
    for folder in folders:
        shutil.rmtree(copy / "methods" / folder)
        registry.write_text(registry.read_text().replace(f'    "{folder}",\n', ""))
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, sys.path)])}
    command = [sys.executable, "-c", PROGRAM, str(tmp_path), method]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "settings.algorithm == 'pearl'",
        "name in ('sac', 'other')",
        "KINDS = {'rl2': 1}",
        "name.startswith('maml')",
        "match name:\n case 'dnc': pass",
        "OFF_POLICY = ('sac',)",
        "from metarl.methods.rl2 import Rl2",
        "from metarl.methods import pearl",
    ],
)
def test_lint_finds_a_comparison_with_a_method_s_name(line):
    findings = runpy.run_path(str(Path(__file__).parents[2] / ".ci/method_names.py"))["findings"]
    assert len(list(findings(line))) == 1
    assert not list(findings("kind == 'none' or print('Try maml-trpo.')"))
