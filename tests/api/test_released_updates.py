"""Every learner's update is the release's, but for rounding. It needs the repository's history."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
RELEASE = "7bbabf9"

# First-order steps under a KL are left out: the release's line search did not adapt again.
CODE = """
import json, sys, torch, metarl, small_runs as small

INNER_DNC = {"method": "dnc", "max_kl": 0.05}
small.KINDS = {kind: small.KINDS[kind] for kind in small.RELEASED}
rl2, gmps = small.KINDS["rl2"][1], small.KINDS["gmps"][1]
small.KINDS |= {name: (name, small._EPISODES) for name in ("anil", "e-maml", "maml-npo", "vpg")}
small.KINDS |= {name: (name, small._SEGMENTS) for name in ("trpo", "npo", "vpg-gae")}
small.KINDS |= {name: (name, small._STEPS) for name in ("ddpg", "td3")}
small.KINDS |= {
    "meta-dnc": ("meta-dnc", small._EPISODES | small._DIVIDED | {"dnc.central_share": 1.5}),
    "inner-dnc": ("maml", small._EPISODES | {"inner": INNER_DNC, "outer": "reptile"}),
    "penalties": ("maml", small._EPISODES | {"inner": "ppo-penalty", "outer": "ppo-penalty"}),
    "rl2-extras": ("rl2", rl2 | {"rl2": {"prediction": 1.0, "span": 4, "pairs": True}}),
    "gmps-then-rl": ("gmps", gmps | {"gmps.rl_after": 1}),
}
# These pairs have new presets on navigation, so they get the settings that the release stored.
RETUNED = ("inner-td3", "outer-sac", "inner-dnc", "penalties")
# With little damping, conjugate gradients on so few steps magnify rounding a millionfold.
for kind in ("maml-trpo", "meta-sgd", "anil", "e-maml", "meta-dnc", "gmps-then-rl"):
    name, settings = small.KINDS[kind]
    small.KINDS[kind] = name, settings | {"outer.damping": 1.0}
found = {"package": metarl.__file__}
for kind in small.KINDS:
    out, released = f"{sys.argv[1]}/{kind}", f"{sys.argv[1]}/../old/{kind}/config.toml"
    if kind in RETUNED and sys.argv[1].endswith("new"):
        run = metarl.train(config=released, out=out, progress=False)
    else:
        run = small.train(kind, out)
    params = torch.load(run.path / "checkpoint.pt", weights_only=True)["learner"]["params"]
    found[kind] = params.flatten().tolist()
print(json.dumps(found))
"""


def parameters(tree, out):
    paths = os.pathsep.join(map(str, (tree, tree / "envs", ROOT / "tests")))
    command, env = [sys.executable, "-c", CODE, out], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert Path(found.pop("package")).is_relative_to(tree)
    return found


@pytest.mark.exhaustive
def test_parameters_after_two_iterations_are_the_release_s(tmp_path):
    command = ["git", "archive", RELEASE, "metarl", "envs"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip("the release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    released = parameters(tmp_path / "release", tmp_path / "old")
    found = parameters(ROOT, tmp_path / "new")
    errors = {kind: np.abs(np.subtract(found[kind], x)).max() for kind, x in released.items()}
    assert errors.pop("inner-dnc") < 1e-3  # the release has no setting for its damping
    assert {kind: error for kind, error in errors.items() if not error < 1e-5} == {}
