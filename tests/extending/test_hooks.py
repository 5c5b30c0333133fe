"""The mathematics of a method's hooks: what moves, what is trained, and by which gradient."""

import pytest
import torch

import frozen
import metarl
import small_runs
from extending import mine
from metarl import UsageError, extend
from metarl.methods import registry
from metarl.methods.resolve import resolve
from metarl.nets.network import columns_where
from metarl.run.checkpoint import Checkpoint

REPLAY = {"replay.updates": 2, "replay.batch": 4, "off_policy.critic_hidden": [4]}
SMALL = {
    "dnc": {"dnc.starts": 12, "dnc.contexts": 2, "dnc.epochs": 1, "dnc.period": 1},
    "imitation": {k: x for k, x in small_runs.settings("gmps").items() if k.startswith("gmps")}
    | {"outer.epochs": 2, "outer.minibatches": 1},
    "npo": {"outer.lbfgs_iterations": 3},
    **dict.fromkeys(("ddpg", "td3", "sac", "top"), REPLAY),
}
OFF_POLICY = [name for name, optimizer in registry.INNER.items() if optimizer.replays]


def chosen(name):
    return name in ("mlp.0.bias", "mlp.1.weight")


def having(parent, **hooks):
    return type("Mine", (parent,), {name: staticmethod(hook) for name, hook in hooks.items()})


def decoder(kit):
    return mine.Decoder(kit.features.hidden)


def built(method, changes=None):
    """Return a tiny learner on navigation."""
    from metarl.methods.build import build_learner
    from metarl.tasks.families import open_family

    small = {"batch": {"tasks": 4, "episodes": 6, "horizon": 5}, "policy.hidden": [3]}
    small |= {"policy.activation": "tanh", "inner.lr": 0.1}
    settings = resolve(method, "navigation", overrides=small | (changes or {}))
    return build_learner(settings, open_family("navigation", extend.Seed(0)))


def moved(layout, before, after):
    """Return the names of the policy's parameters that differ."""
    differs = (before != after).any(0)[: len(columns_where(layout, chosen))]
    return {name for name in layout if differs[columns_where(layout, name.__eq__)].any()}


def adapted_by(learner):
    adaptation = learner.few_shot(extend.Schedule())
    state, tasks = adaptation.start(range(2)), learner.sampler.driver.sample_tasks(2, learner.seed)
    rollouts = learner.sampler.collect(adaptation.actor(state), tasks, learner.seed.split(2), 8)
    actors = map(adaptation.actor, (state, adaptation.update(state, rollouts)))
    return moved(learner.policy.layout, *(actor.params for actor in actors))


def trained_by(learner):
    before = learner.params
    learner.iterate()
    learner.iterate()
    return moved(learner.policy.layout, before, learner.params)


@pytest.mark.parametrize("inner", [name for name in registry.INNER if name not in OFF_POLICY])
def test_each_inner_optimizer_moves_exactly_what_adapts(inner):
    settings = {"inner": inner, "inner.std": None} | SMALL.get(inner, {})
    learner = built(having(extend.Maml, adapts=chosen), settings)
    assert adapted_by(learner) == {"mlp.0.bias", "mlp.1.weight"}
    assert trained_by(learner) == set(learner.policy.layout)


@pytest.mark.parametrize("outer", [name for name in registry.OUTER if name not in OFF_POLICY])
def test_each_outer_optimizer_moves_exactly_what_is_meta_learned(outer):
    changes = {"outer": outer} | SMALL.get(outer, {})
    learner = built(having(extend.Maml, meta_learns=chosen), changes)
    assert trained_by(learner) == {"mlp.0.bias", "mlp.1.weight"}
    assert adapted_by(learner) == set(learner.policy.layout)


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("parent", "changes"),
    [
        ("Ppo", {"batch.segment": 8, "outer.minibatches": 1}),
        ("Trpo", {"batch.segment": 8}),
        ("Rl2", {"policy.memory": 3}),
        ("MetaSgd", {}),
        ("Promp", {"policy.parameter_noise": 0.1}),
        ("Dnc", SMALL["dnc"]),
        ("Gmps", SMALL["imitation"] | {"gmps.rl_after": 1}),
    ],
)
def test_other_methods_move_exactly_what_is_meta_learned(parent, changes):
    learner = built(having(getattr(extend, parent), meta_learns=chosen), changes)
    assert trained_by(learner) == {"mlp.0.bias", "mlp.1.weight"}


def test_an_off_policy_outer_optimizer_learns_through_what_adapts():
    learner = built(having(extend.Maml, adapts=chosen), {"outer": "sac"} | REPLAY)
    assert adapted_by(learner) == {"mlp.0.bias", "mlp.1.weight"}


HOOKS = {
    "adapts": chosen,
    "meta_learns": chosen,
    "auxiliary_loss": decoder,
    "inner": lambda settings: registry.INNER["none"](),
    "outer": lambda settings: registry.OUTER["ppo"](),
}


@pytest.mark.parametrize(
    ("parent", "changes", "hooks"),
    [
        ("Rl2", {}, "adapts inner"),
        ("Pearl", {}, "adapts meta_learns auxiliary_loss inner outer"),
        ("Sac", {}, "adapts meta_learns auxiliary_loss inner outer"),
        ("Reptile", {}, "auxiliary_loss"),
        ("Gmps", {}, "auxiliary_loss"),
        *(("Maml", {"outer": name}, "meta_learns auxiliary_loss") for name in OFF_POLICY),
        *(("Maml", {"inner": x, "outer": "reptile"}, "adapts meta_learns") for x in OFF_POLICY),
    ],
)
def test_a_hook_that_would_be_ignored_is_refused(parent, changes, hooks):
    for hook in hooks.split():
        with pytest.raises(
            UsageError, match=f"Mine overrides `{hook}`, which its learner does not"
        ):
            built(having(getattr(extend, parent), **{hook: HOOKS[hook]}), changes)


def test_a_hook_that_chooses_nothing_is_told_the_names():
    with pytest.raises(UsageError, match=r"chooses none .* mlp.0.weight, mlp.0.bias"):
        built(having(extend.Maml, adapts=lambda name: name == "head"))


def test_a_misspelt_hook_is_warned_of(caplog):
    resolve(having(extend.Maml, meta_learn=chosen, helper=chosen), "navigation")
    assert caplog.messages == ["Mine.meta_learn is not a hook. Did you mean meta_learns?"]


@pytest.mark.parametrize("steps", [1, 2])
def test_cavia_s_meta_gradient_matches_finite_differences(examples, steps):
    changes = {"method.context": 2, "inner.lr": 2.0, "inner.steps": steps}
    learner = frozen.learner("cavia.py:Cavia", changes)
    problem, theta = frozen.next_problem(learner), learner.params
    assert moved(learner.policy.layout, theta, problem.path(theta)[-1]) == {"encoder.context"}
    gradient = problem.gradient(theta)[1]
    frozen.assert_close(
        gradient, frozen.differences(lambda x: problem.evaluate(x).loss, theta), 1e-6
    )

    first_order = frozen.meta_problem("cavia.py:Cavia", changes | {"inner.first_order": True})[0]
    assert (first_order.gradient(theta)[1] - gradient).abs().max() > 1e-3


# Modules that are trained with the policy.


def surrogate(module, rollouts, task, bonus=0.0):
    states, actions, log_prob, advantages = frozen.steps_of(
        rollouts, task, "observations", "actions", "log_prob", "advantages"
    )
    return -((module(states).log_prob(actions) - log_prob).exp() * (advantages + bonus)).mean()


def linear(row):
    layer = torch.nn.Linear(len(row) - 1, 1)
    layer.weight.data, layer.bias.data = row[None, :-1].clone(), row[-1:].clone()
    return layer


@pytest.mark.parametrize("parent", ["Vpg", "Trpo"])
@pytest.mark.parametrize("part", ["auxiliary", "objective"])
def test_the_gradient_with_a_module_is_that_of_plain_torch(parent, part):
    method, changes = getattr(extend, parent), {"baseline.kind": "linear"}
    if part == "auxiliary":
        method = having(method, auxiliary_loss=decoder)
    else:
        changes["outer.objective"] = mine.named("ReweightedOnDrift")
    problem, theta = frozen.meta_problem(method, changes)
    policy, layer = frozen.Module(theta[0, :-4]), linear(theta[0, -4:])
    states, rewards = frozen.steps_of(problem.rollouts, 0, "observations", "rewards")
    if part == "auxiliary":
        error = layer(policy.layers[0](states).tanh())[:, 0] - rewards
        loss = surrogate(policy, problem.rollouts, 0) + 0.5 * error.square().mean()
    else:
        loss = surrogate(policy, problem.rollouts, 0, layer(states)[:, 0].tanh())
    loss.backward()
    expected = [frozen.as_row([x.grad for x in policy.parameters()]), layer.weight.grad[0]]
    frozen.assert_close(problem.gradient(theta)[1][0], torch.cat([*expected, layer.bias.grad]))


@pytest.mark.parametrize("part", ["auxiliary", "outer.objective", "inner.objective"])
def test_the_meta_gradient_reaches_a_module_and_matches_finite_differences(part):
    method, changes = extend.MamlTrpo, {part: mine.named("ReweightedOnDrift")}
    if part == "auxiliary":
        method, changes = having(method, auxiliary_loss=decoder), {}
    problem, theta = frozen.meta_problem(method, changes)
    gradient = problem.gradient(theta)[1]
    frozen.assert_close(
        gradient, frozen.differences(lambda x: problem.evaluate(x).loss, theta), 1e-6
    )
    assert gradient[0, -4:-2].abs().min() > 1e-5


def row(run):
    return Checkpoint.load(run.path / "checkpoint.pt").learner["params"][0]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("parent", "part", "given", "more"),
    [
        *(
            (parent, *each, {})
            for parent in ("MamlPpo", "MamlTrpo")
            for each in [
                ("auxiliary", None),
                ("outer.objective", mine.Reweighted),
                ("inner.objective", mine.named("reweighted")),
            ]
        ),
        ("MamlTrpo", "inner.objective", mine.Reweighted, {"outer.kl_on": "initial"}),
        ("MamlNpo", "auxiliary", None, SMALL["npo"]),
        ("Fomaml", "auxiliary", None, {}),
        ("Ppo", "outer.objective", mine.named("reweighted"), {"baseline.kind": "linear"}),
        ("Trpo", "outer.objective", mine.Reweighted, {"baseline.kind": "linear"}),
        ("Trpo", "auxiliary", None, {"baseline.kind": "linear"}),
        ("Dnc", "auxiliary", None, SMALL["dnc"]),
    ],
)
def test_a_module_is_trained_and_saved_and_a_trust_region_holds(
    parent, part, given, more, train, untimed
):
    method, changes = getattr(extend, parent), {"batch.segment": 0, "batch.episodes": 6} | more
    if part == "auxiliary":
        method = having(method, auxiliary_loss=decoder)
    else:
        changes[part] = given
    as_defined = mine.reweighted.layer.weight.clone()
    whole, run = train(method, changes), train(method, changes, iterations=0)
    start = row(run)
    assert (row(whole) != start)[-3:].all()
    assert untimed(metarl.resume(metarl.resume(run, 1), 2)) == untimed(whole)
    assert row(run).equal(row(whole))
    assert mine.reweighted.layer.weight.equal(as_defined)
    logged = {"auxiliary": "decoder/error", "inner.objective": "inner/bonus"}.get(part, "bonus")
    assert logged in whole.metrics[0]
    if parent not in ("MamlPpo", "Ppo"):
        assert all(0 < line["kl/after"] <= whole.settings.outer.max_kl for line in whole.metrics)


@pytest.mark.parametrize(
    ("parent", "changes"),
    [
        ("Trpo", {"baseline.kind": "linear"}),
        ("MamlTrpo", {"inner.objective": mine.ReweightedOnDrift}),
        ("MamlTrpo", {"inner.objective": mine.ReweightedOnDrift, "outer.kl_on": "initial"}),
    ],
)
def test_the_kl_bound_holds_after_the_modules_own_step(parent, changes):
    method = having(getattr(extend, parent), auxiliary_loss=decoder)
    learner = frozen.learner(method, changes | {"outer.module_lr": 0.5})
    problem, theta = frozen.next_problem(learner), learner.params
    after = learner.step(problem, theta, {}, frozen.rng()).params
    assert (after - theta)[0, -4:].abs().max() > 0.25  # far more than a trust region allows
    assert 1e-3 < problem.evaluate(after).kl <= 0.01


def test_a_module_that_no_gradient_reaches_is_warned_of(train, caplog):
    train("fomaml", {"inner.objective": mine.Reweighted})
    assert "The parameters of inner.objective stay as they are" in caplog.text


@pytest.mark.parametrize(
    ("method", "side"), [("maml-trpo", "outer"), ("maml-vpg", "inner"), ("ppo", "outer")]
)
def test_an_objective_s_metrics_are_logged(method, side, train):
    changes = {f"{side}.objective": mine.with_metrics, "batch.segment": 0, "batch.chunk": 10}
    line = train(method, changes | {"preprocess.normalize_rewards": False}).metrics[0]
    prefix = "inner/" * (side == "inner")
    stage = int(method == "maml-trpo")
    assert line[f"{prefix}seven"] == pytest.approx(7)
    assert line[f"{prefix}mean_reward"] == pytest.approx(line[f"return/step_{stage}"] / 5)


# Optimizers of the user's own.


class SignStep:
    def __init__(self, lr):
        self.lr = lr

    def __call__(self, problem, params, state, rng):
        count = state.get("count", 0) + 1
        moves = self.lr / count * problem.gradient(params)[1].sign()
        return extend.Update(params - moves, {"count": count}, {"count": count})


class SignOuter(extend.OuterOptimizer):
    defaults = {"outer.lr": 0.25}

    def __init__(self, scale):
        self.scale = scale

    def step(self, kit, options):
        return SignStep(self.scale * options.lr)


def signed(parent):
    class Signed(parent):
        class Options(extend.Options):
            scale: float = 1.0

        def outer(self, settings):
            return SignOuter(self.options.scale)

        def meta_learns(self, name):
            return chosen(name)

    return Signed


@pytest.mark.parametrize("parent", [extend.Maml, extend.Vpg])
def test_a_user_s_outer_optimizer_steps_with_its_defaults_options_and_state(parent, train):
    changes = {"method.scale": 2, "batch.episodes": 6, "policy.activation": "tanh"}
    changes |= {} if parent is extend.Maml else {"outer.lr": 0.25}  # a method's own default wins
    run = train(signed(parent), changes, iterations=0)
    for iteration in (1, 2):
        before = row(run)
        moves = (row(metarl.resume(run, iteration)) - before).abs()
        assert moves[moves > 0].tolist() == pytest.approx([0.5 / iteration] * (8 + 16))


def test_another_optimizer_cannot_be_chosen_where_the_hook_would_ignore_it():
    with pytest.raises(UsageError, match="Signed brings its own outer optimizer"):
        resolve(signed(extend.Maml), "navigation", overrides={"outer": "ppo"})


class HalfInner(extend.InnerOptimizer):
    differentiable = True

    def adaptation(self, kit, reuse):
        return extend.GradientAdaptation(kit.policy, mine.with_metrics, kit.settings.inner.lr / 2)


def test_a_user_s_inner_optimizer_is_differentiated_through():
    own, theta = frozen.meta_problem(having(extend.Maml, inner=lambda _: HalfInner()))
    built_in, _ = frozen.meta_problem("maml", {"inner.lr": frozen.TINY["inner.lr"] / 2})
    frozen.assert_close(own.gradient(theta)[1], built_in.gradient(theta)[1])


def test_a_black_box_inner_optimizer_is_first_order_and_never_passes_for_exact():
    class Shrink(extend.InnerOptimizer):
        def adaptation(self, kit, reuse):
            return lambda params, rollouts: 0.5 * params

    method = having(extend.Maml, inner=lambda _: Shrink())
    problem, theta = frozen.meta_problem(method, {"inner.first_order": True})
    frozen.assert_close(problem.path(theta)[-1], 0.5 * theta.expand(3, -1))
    with pytest.raises(UsageError, match="cannot be differentiated through"):
        frozen.learner(method)
    Shrink.differentiable = True
    with pytest.raises(UsageError, match="needs a GradientAdaptation"):
        frozen.learner(method)
