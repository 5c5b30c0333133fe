"""With no settings but the length of the run, each inner optimizer adapts."""

import tomllib
from pathlib import Path

import pytest
import tomli_w

import metarl
from metarl.methods import settings_file
from metarl.methods.registry import INNER
from metarl.methods.resolve import resolve

RELEASED = Path(__file__).parents[1] / "fixtures/format-1/maml-trpo/config.toml"


def returns(algorithm, tasks, folder, **settings):
    test = {"tasks": 20, "steps": 1}
    run = metarl.train(algorithm, tasks, out=folder, progress=False, eval=test, **settings)
    return run.evaluation.returns


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:Inner dnc finds only one context")
@pytest.mark.parametrize("inner", [name for name in INNER if INNER[name].adapts])
def test_one_step_gains_on_a_family_that_has_no_presets(inner, tmp_path):
    """Standing still earns -20 here, and the best policy that cannot adapt about -16."""
    outer, iterations = ("reptile", 30) if INNER[inner].replays else ("trpo", 20)
    chosen = {"inner": inner, "outer": outer, "iterations": iterations}
    before, after = returns("maml", "dense-point", tmp_path, **chosen)
    assert after > max(before + 2, -15)


def test_the_small_batch_passes_the_maml_paper_on_few_steps(tmp_path):
    _, after = returns("maml-small-batch", "navigation", tmp_path)
    assert metarl.load(tmp_path).metrics[-1]["env_steps"] < 155_000
    assert after > -11


@pytest.mark.exhaustive
def test_wide_exploration_finds_the_distance_and_further_steps_keep_it(tmp_path):
    """A policy that finds only the goal's direction cannot pass -11.2."""
    run = metarl.train("maml-explore", "navigation", out=tmp_path, eval={"tasks": 40}, seed=3)
    assert min(run.evaluation.returns[1:]) > -8


@pytest.mark.parametrize("inner", ["trpo", "adam"])
def test_exact_is_the_default_unless_the_objective_is_replaced(inner):
    def is_first_order(**own):
        chosen = {"inner": {"method": inner, **own}}
        return resolve("maml", "untuned", overrides=chosen).inner.first_order

    assert not is_first_order()
    assert is_first_order(objective="math:sin")
    assert is_first_order(estimator="dice")
    assert not is_first_order(objective="math:sin", first_order=False)


@pytest.mark.parametrize("inner", ["trpo", "adam"])
def test_a_released_run_keeps_its_first_order_step(inner, tmp_path):
    tables = tomllib.loads(RELEASED.read_text(encoding="utf-8"))
    tables["algorithm"] = "maml"
    tables["inner"] |= {"method": inner, "first_order": True, "max_kl": 0.05}
    (file := tmp_path / "config.toml").write_text(tomli_w.dumps(tables), encoding="utf-8")
    for settings in (settings_file.stored(file), resolve(None, None, file)):
        step = settings.inner
        assert (step.first_order, step.max_kl, step.damping, step.epsilon) == (
            True,
            0.05,
            0.01,
            1e-8,
        )
