"""Fail unless `uv lock` finds a solution for every extra.

uv is told that torch needs nothing, so that it looks at none of the CUDA builds.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TORCH = '\n[[tool.uv.dependency-metadata]]\nname = "torch"\nrequires-dist = []\n'

with tempfile.TemporaryDirectory() as folder:
    shutil.copy(ROOT / "README.md", folder)
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    Path(folder, "pyproject.toml").write_text(project + TORCH, encoding="utf-8")
    command = [sys.executable, "-m", "uv", "lock", "--python", sys.executable]
    sys.exit(subprocess.run(command, cwd=folder).returncode)
