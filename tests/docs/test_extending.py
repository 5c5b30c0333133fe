import re

import metarl
from metarl import extend


def test_the_guide_s_methods_train(page, tiny_settings):
    for name in ("docs/extending.md", "docs/learners.md"):
        page(name).run(tiny_settings | {"batch.segment": 8, "eval.steps": 0})
    assert metarl.load("runs/boil").settings.method.layers == 1
    assert metarl.load("runs/predictive").metrics[-1]["reward/error"] > 0
    assert metarl.load("runs/multitask").metrics[-1]["env_steps"] > 0
    line = metarl.load("runs/robust").metrics[-1]
    assert line["return/worst"] < line["return/step_1"]


def test_the_guide_lists_every_built_in_class(page):
    named = set(re.findall(r"`(\w+)`", page("docs/extending.md").text))
    assert set(dir(extend)) - set(extend.__all__) <= named


def test_the_callback_s_page_runs(page, tiny_settings):
    run = page("docs/callbacks.md").run(tiny_settings | {"eval.every": 1})["run"]
    for line in (run.metrics[-1], metarl.load("runs/flag").metrics[-1]):
        assert line["gain"] == line["return/step_1"] - line["return/step_0"]


def test_the_networks_page_runs(page, tiny_settings):
    page("docs/networks.md").run(tiny_settings)
    assert metarl.load("runs/fourier").settings.encoder.features == 16
    assert metarl.load("runs/leaky").policy().export().memory_size >= 32
