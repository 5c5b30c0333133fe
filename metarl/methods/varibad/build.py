"""From a kit to VariBAD."""

import torch

from metarl.methods.kit import Kit
from metarl.methods.on_policy.build import on_policy_arguments
from metarl.methods.varibad.belief import BeliefEncoder
from metarl.methods.varibad.elbo import SequentialVae
from metarl.methods.varibad.learner import VaribadLearner
from metarl.methods.varibad.options import VaribadOptions
from metarl.nets.embedded import EmbeddedMemory
from metarl.sampling.episodes import EpisodeBatches
from metarl.sampling.trial_replay import TrialReplay
from metarl.sampling.trials import Feedback


def build(kit: Kit, options: VaribadOptions) -> VaribadLearner:
    feedback = kit.use_trials(reached=True)
    kit.observed = feedback.observed + 1 + 2 * options.latent
    kit.policy = kit.build_policy(memory=lambda inputs: None)
    arguments, vae = on_policy_arguments(kit), _vae(kit, options, feedback)
    kit.layouts["vae"] = vae.networks.layout
    return VaribadLearner(
        **arguments,
        collector=EpisodeBatches(kit.sampler, kit.settings.batch.tasks, 1),
        state={"vae": vae.networks.init(kit.rng).unsqueeze(0).to(kit.device)},
        vae=vae,
        replay=TrialReplay(options.capacity),
        lr=kit.learning_rate("method.lr", options.lr),
        updates=options.updates,
        batch=options.trials,
    )


def _vae(kit: Kit, options: VaribadOptions, feedback: Feedback) -> SequentialVae:
    encoder, latent, acted = kit.encoder(), options.latent, feedback.acted
    seen = feedback.observed if encoder is None else encoder.outputs(feedback.observed)
    parts = {
        "state": (seen, options.state_embedding),
        "action": (acted, options.action_embedding),
        "reward": (1, options.reward_embedding),
    }
    memory = EmbeddedMemory(parts, kit.memory)
    hidden, states, rewards, dynamics = options.decoder_hidden, None, None, None
    if options.reward_decoder == "table":
        states = torch.as_tensor(kit.sampler.family.listed_states(), device=kit.device).float()
        rewards = kit.mlp(latent, hidden, len(states), "relu")
    elif options.reward_decoder == "network":
        rewards = kit.mlp(latent + 2 * seen + acted, hidden, 1, "relu")
    if options.state_decoder:
        dynamics = kit.mlp(latent + seen + acted, hidden, feedback.observed, "relu")
    return SequentialVae(
        BeliefEncoder(feedback, encoder, memory, kit.mlp(memory.outputs, (), 2 * latent)),
        rewards,
        dynamics,
        states,
        bernoulli=rewards is not None and options.reward_loss == "bernoulli",
        state_weight=0.0 if dynamics is None else options.state_weight,
        kl_weight=options.kl_weight,
        prefixes=options.prefixes,
        targets=options.targets,
    )
