"""The same code on a GPU. These tests skip where there is none."""

import pytest
import torch

import metarl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

SEGMENTS = {"batch.segment": 8, "batch.envs": 2}
CASES = [
    ("maml-trpo", {}),
    ("e-maml", {"policy.memory": 4, "batch.chunk": 20}),
    ("maml", {"inner": "npo", "outer": "ppo-penalty", "baseline.kind": "network"}),
    ("ppo", SEGMENTS | {"policy.distribution": "beta"}),
    ("top", SEGMENTS | {"replay.warmup": 4, "off_policy.exploration": "ou"}),
    ("maml", {"outer": "sac", "replay.updates": 2}),
    ("meta-dnc", {"dnc.starts": 40, "dnc.period": 2}),
    ("gmps", {"outer.epochs": 2, "gmps.expert_options": ["iterations=1", "batch.segment=8"]}),
]


@pytest.mark.parametrize(("algorithm", "options"), CASES)
def test_a_run_starts_as_on_the_cpu_then_resumes_and_evaluates(
    tmp_path, tiny_settings, algorithm, options
):
    def train(device):
        settings = tiny_settings | options | {"device": device}
        return metarl.train(algorithm, "navigation", out=tmp_path / device, **settings)

    on_cpu, on_gpu = train("cpu"), train("cuda")
    first = "local/return_0" if algorithm == "meta-dnc" else "return/step_0"
    assert on_gpu.metrics[0][first] == pytest.approx(on_cpu.metrics[0][first], rel=1e-2)
    assert len(metarl.resume(on_gpu, 3).metrics) == 3
    assert torch.tensor(metarl.evaluate(on_gpu, steps=1).returns).isfinite().all()


def test_the_maml_trpo_update_is_the_cpu_s(tmp_path, tiny_settings):
    settings = tiny_settings | {"iterations": 1, "batch.episodes": 10, "outer.damping": 0.1}
    lines = [
        metarl.train("maml-trpo", "navigation", out=tmp_path / d, device=d, **settings).metrics[0]
        for d in ("cpu", "cuda")
    ]
    for name in ("loss/after", "kl/after"):
        assert lines[1][name] == pytest.approx(lines[0][name], rel=0.05)
