"""The shipped presets work as they are, and each algorithm's name means something of its own."""

import math

import pytest

import tiny
from metarl import UsageError
from metarl.core.seeds import Seed
from metarl.methods import registry, settings_file
from metarl.methods.build import build_learner
from metarl.methods.component import read_presets
from metarl.methods.method import KIND_DEFAULTS
from metarl.methods.pairs import cell
from metarl.methods.resolve import PRESETS, resolve
from metarl.tasks.families import open_family
from tiny import INNER_METHODS, OUTER_METHODS

OWN = [read_presets(path) for path in sorted(PRESETS.parent.glob("*/presets.toml"))]
TUNED = sorted(
    {path.stem for path in PRESETS.glob("*.toml")}
    | {tasks for tables in OWN for table in tables.values() for tasks in table}
)
SMALL = {"batch": {"tasks": 4, "episodes": 10, "envs": 2}}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("tasks", [*TUNED, "untuned"])
def test_every_valid_pair_resolves_to_the_methods_named(tasks):
    for inner in INNER_METHODS:
        for outer in filter(lambda outer, inner=inner: cell(inner, outer).valid, OUTER_METHODS):
            settings = resolve("maml", tasks, overrides={"inner": inner, "outer": outer})
            assert (settings.inner.method, settings.outer.method) == (inner, outer)


def test_no_preset_is_a_table_that_nothing_reads():
    for path in PRESETS.glob("*.toml"):
        assert read_presets(path).keys() <= KIND_DEFAULTS.keys()
    owners = [*registry.METHODS.values(), *registry.INNER.values(), *registry.OUTER.values()]
    used = [vars(parent).get("presets") for owner in owners for parent in owner.__mro__]
    for tables in OWN:
        assert [name for name in tables if not any(tables[name] is own for own in used)] == []


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("tasks", TUNED)
def test_every_shipped_preset_resolves_and_survives_its_file(tasks, tmp_path):
    file = tmp_path / "config.toml"
    for name in registry.METHODS:
        settings = resolve(name, tasks)
        file.write_text(settings_file.dumps(settings))
        assert resolve(None, None, file) == settings


@pytest.mark.quick_cases(6)
@pytest.mark.parametrize("tasks", TUNED)
def test_every_on_policy_algorithm_that_suits_a_tuned_family_builds_on_it(tasks):
    if tasks.startswith("ml"):
        pytest.importorskip("metaworld")
    if tasks.lower().startswith(("ant", "cheetah", "halfcheetah", "hopper", "walker")):
        pytest.importorskip("mujoco")
    family = open_family(tasks, Seed(0))
    for name in tiny.BASE + (tiny.META if family.has_tasks else []):
        assert build_learner(resolve(name, tasks), family).params.isfinite().all()
    family.close()


def test_no_two_names_train_alike():
    """`maml` is left out: with no pair chosen it is `maml-trpo`."""
    trained = {}
    for name in sorted({*tiny.BASE, *tiny.META} - {"maml"}):
        learner = build_learner(resolve(name, "untuned", overrides=SMALL), tiny.Drift())
        assert all(map(math.isfinite, learner.iterate().values())), name
        params = learner.params.numpy().tobytes()
        assert trained.setdefault(params, name) == name


def test_an_inner_optimizer_has_the_last_word_on_its_own_settings():
    def rate(inner):
        return resolve("maml", "navigation", overrides={"inner": inner, "outer": "dnc"}).inner.lr

    assert (rate("vpg"), rate("adam")) == (0.2, 0.02)


QUIET = [("gmps", "sparse-point", {})] + [
    ("maml", "navigation", {"inner": inner}) for inner in ("npo", "dnc")
]


@pytest.mark.parametrize(("name", "tasks", "pair"), QUIET)
@pytest.mark.parametrize("choice", [{"policy.spread": "learned"}, {"policy.distribution": "beta"}])
def test_a_preset_s_noise_after_adapting_gives_way_to_another_policy(name, tasks, pair, choice):
    assert resolve(name, tasks, overrides=pair).inner.std == 0.3
    assert resolve(name, tasks, overrides=pair | choice).inner.std is None


def test_the_user_s_own_noise_after_adapting_does_not_give_way():
    with pytest.raises(UsageError, match="replaces a fixed standard deviation"):
        resolve("gmps", "sparse-point", overrides={"policy.spread": "learned", "inner.std": 0.3})


@pytest.mark.parametrize("choice", [{"inner.first_order": True}, {"inner.steps": 0}])
def test_gmps_s_learned_rates_give_way_where_nothing_could_learn_them(choice):
    assert resolve("gmps", "sparse-point").inner.learn_lr
    assert not resolve("gmps", "sparse-point", overrides=choice).inner.learn_lr
    with pytest.raises(UsageError, match="Learned rates need"):
        resolve("gmps", "sparse-point", overrides=choice | {"inner.learn_lr": True})


def test_what_a_preset_says_of_its_experts_gives_way_to_others():
    def guide(*experts):
        chosen = {"outer": "imitation"} | ({"gmps.experts": experts} if experts else {})
        gmps = resolve("maml", "navigation", overrides=chosen).gmps
        return gmps.relabel, bool(gmps.expert_options)

    assert guide() == guide("ppo") == (True, True)
    assert guide("shown.npz") == (False, True)
    assert guide("sac") == (True, False)
