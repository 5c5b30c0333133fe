"""Guided meta-policy search, and imitation as an outer optimizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from metarl.config.learning import Outer
from metarl.config.options import Layer
from metarl.config.settings import Settings
from metarl.methods.component import Need, shipped
from metarl.methods.declaration import Declaration
from metarl.methods.gmps.options import GmpsOptions
from metarl.methods.maml import Maml
from metarl.methods.on_policy.inner import without_unfit_std
from metarl.methods.optimizer import Cell, InnerOptimizer, OuterOptimizer

if TYPE_CHECKING:
    from metarl.core.problem import Step
    from metarl.core.protocols import Learner
    from metarl.methods.kit import Kit
    from metarl.methods.memory import Sizes


class Gmps(Maml):
    """Guided meta-policy search: adapt by reward, learn from experts (Mendonca et al. 2019).

    https://arxiv.org/abs/1904.00956
    """

    Options = GmpsOptions
    defaults = {"iterations": 10, "inner": "vpg", "outer": "imitation"}
    presets = shipped(__file__, "gmps")

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """A preset's inner step gives way to a choice of the user's that rules it out."""
        inner, derived = settings.inner, without_unfit_std(settings, chosen)
        unlearnable = inner.first_order or not inner.steps
        if unlearnable and "inner.learn_lr" not in chosen:
            derived["inner.learn_lr"] = False
        return derived


class OuterImitation(OuterOptimizer):
    """Adam on the adapted policies' error in imitating experts."""

    name, uses_objective = "imitation", False
    defaults = {"outer": {"epochs": 100, "minibatches": 5, "max_grad_norm": 1.0}}
    presets = shipped(__file__, "outer-imitation")

    def step(self, kit: "Kit", options: Outer) -> "Step":
        from metarl.steps.chunks import InChunks
        from metarl.steps.epochs import Epochs

        lr = kit.learning_rate("outer.lr", options.lr)
        fit = Epochs(lr, options.epochs, options.minibatches, options.max_grad_norm)
        return kit.restricted(InChunks(fit, kit.settings.batch.chunk))

    def build(self, kit: "Kit") -> "Learner":
        from metarl.methods.gmps.build import build

        return build(kit, self)

    def pair(self, inner: InnerOptimizer) -> Cell:
        if not inner.adapts:
            return Cell("distillation")
        return Cell(super().pair(inner).label, experimental=inner.name not in ("vpg", "vpg-gae"))

    def derive(self, settings: Settings, chosen: Layer) -> Layer:
        """Name each source of experts so that it is found from any folder.

        What a preset says about its own experts gives way where it cannot suit these.
        """
        from metarl.methods.gmps.sources import is_file
        from metarl.methods.registry import find, looks_like_method, record

        sources = [
            record(entry) if looks_like_method(entry) else str(Path(entry).expanduser().absolute())
            for entry in GmpsOptions.of(settings).experts
        ]
        unfit: Layer = {}
        if is_file(sources[0]):
            unfit["gmps.relabel"] = False
        elif looks_like_method(sources[0]) and find(sources[0]).replays:
            unfit["gmps.expert_options"] = ()
        unfit = {name: value for name, value in unfit.items() if name not in chosen}
        return unfit | {"gmps.experts": sources}

    def check(self, settings: Settings) -> Iterator[str]:
        from metarl.methods.gmps.sources import expert_settings, is_file
        from metarl.methods.registry import find, looks_like_method

        options = GmpsOptions.of(settings)
        first, *others = options.experts
        if settings.policy.memory:
            yield "Imitation draws single demonstrated steps, which needs --policy.memory 0."
        if settings.outer.objective or settings.outer.rule:
            yield "Imitation has no objective or rule to replace. Use them with --outer ppo."
        if others and any(looks_like_method(e) or is_file(e) for e in options.experts):
            yield "gmps.experts takes one algorithm, one .npz file, or any number of run folders."
        if options.relabel and is_file(first):
            yield "A demonstrations file cannot label new states. Use --gmps.relabel false."
        if looks_like_method(first):
            if find(first).kind != "base":
                yield f"Experts come from a base algorithm, such as ppo or sac, not from {first}."
            expert_settings(settings, options)

    def memory(self, sizes: "Sizes") -> Iterator[Need]:
        if sizes.phase != "training":
            return
        from metarl.methods.gmps.sources import require_experts_memory

        s, options = sizes.settings, GmpsOptions.of(sizes.settings)
        require_experts_memory(s, options, sizes.family)
        size = (options.batch + options.episodes * sizes.horizon) * sizes.step
        yield Need(size, "the demonstrations", "gmps.batch gmps.episodes")
        extra = max(options.query_episodes - s.batch.episodes, 0) * s.batch.tasks * sizes.horizon
        yield Need(2 * extra * sizes.step, "the queries", "gmps.query_episodes batch.tasks")


DECLARED = Declaration(methods={"gmps": Gmps}, outer=[OuterImitation], tables=[GmpsOptions])
