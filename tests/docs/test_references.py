"""The reference page names every metric, and no others."""

import re
from pathlib import Path

import metarl
import tiny
from metarl.core.tasks import Outcome

DOCS = Path(__file__).parents[2] / "docs"
SMALL = {
    "iterations": 1,
    "batch.tasks": 2,
    "batch.episodes": 2,
    "policy.hidden": [4],
    "eval": {"every": 1, "tasks": 2, "episodes": 1, "steps": 1, "final": False},
}
REPLAY = {"off_policy.critic_hidden": [4], "replay": {"batch": 4, "capacity": 99, "updates": 2}}
ALONE = REPLAY | {"batch.segment": 8, "replay.warmup": 4}
ALGORITHMS = {
    "maml-trpo": {},
    "promp": {},
    "reptile": {},
    "npo": {"batch.segment": 8},
    "ppo-penalty": {"batch.segment": 8},
    "sac": ALONE,
    "top": ALONE,
    "dnc": {"dnc.starts": 20},
    "meta-dnc": {"dnc.starts": 20, "dnc.contexts": 2},
    "gmps": {"outer.epochs": 1, "gmps.expert_options": ["iterations=1", "batch.segment=8"]},
    "rl2": {"checkpoint.validate_every": 1},
    "pearl": REPLAY,
    "varibad": {"method": {"state_decoder": True, "updates": 1}},
    "recurrent-sac": REPLAY | {"replay.warmup": 4},
}


class Telling(tiny.Drift):
    horizon = 5
    measures = ("MEASURE",)
    trials = True

    def step(self, actions, active):
        observations, rewards, ended, *_ = super().step(actions, active)
        return Outcome(observations, rewards, ended, None, rewards > -1, rewards[..., None])


def test_the_page_of_metrics_names_what_runs_log(tmp_path):
    logged = set()
    for name, options in ALGORITHMS.items():
        run = metarl.train(name, Telling, out=tmp_path / name, progress=False, **SMALL | options)
        logged |= run.metrics[0].keys()
    logged = {re.sub(r"_\d+$", "_K" if "step_" in key else "_I", key) for key in logged}
    rows = re.findall(r"^\| (`.*?) \|", (DOCS / "metrics.md").read_text(encoding="utf-8"), re.M)
    assert logged == set(re.findall(r"`(.*?)`", " ".join(rows)))
