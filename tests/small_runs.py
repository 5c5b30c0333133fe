"""The smallest run of each kind of learner, by the public call."""

import metarl

_ALL = {
    "iterations": 2,
    "batch.tasks": 2,
    "batch.horizon": 5,
    "policy.hidden": [8],
    "eval.final": False,
    "eval.steps": 0,
    "eval.tasks": 2,
    "eval.episodes": 2,
}
_EPISODES = {"batch.episodes": 3}
_SEGMENTS = {"batch.segment": 7, "batch.envs": 2}
_ADAM = {"outer.epochs": 2, "outer.minibatches": 1}
_VALUE = {"baseline.hidden": [4], "baseline.epochs": 2, "baseline.minibatches": 1}
_REPLAY = {"off_policy.critic_hidden": [8], "replay.capacity": 50, "replay.batch": 8}
_STEPS = _SEGMENTS | _REPLAY | {"replay.warmup": 4, "replay.updates_per_step": 0.3}
_UPDATES = _EPISODES | _REPLAY | {"replay.updates": 4}
_DIVIDED = {"dnc.starts": 20, "dnc.contexts": 2, "dnc.period": 3, "dnc.epochs": 2}
_DIVIDED |= {"dnc.local": "trpo", "dnc.central": "trpo", "dnc.minibatches": 1}
_EXPERTS = ["iterations=2", "policy.hidden=4", "batch.segment=4", "batch.envs=2", "outer.epochs=1"]
_SHOWN = {"gmps.experts": ["ppo"], "gmps.expert_options": _EXPERTS, "gmps.episodes": 2}

KINDS = {
    "maml-trpo": ("maml-trpo", _EPISODES | {"preprocess.normalize_observations": True}),
    "promp": ("promp", _EPISODES | _ADAM),
    "meta-sgd": ("meta-sgd", _EPISODES),
    "reptile": ("reptile", _EPISODES),
    "ppo": ("ppo", _SEGMENTS | _ADAM | _VALUE),
    "recurrent": ("ppo-penalty", _SEGMENTS | _ADAM | _VALUE | {"policy.memory": 4}),
    "sac": ("sac", _STEPS),
    "top": ("top", _STEPS | {"off_policy.exploration": "ou"}),
    "inner-td3": ("maml", _UPDATES | {"inner": "td3", "outer": "reptile"}),
    "outer-sac": ("maml", _UPDATES | {"inner": "vpg", "outer": "sac"}),
    "dnc": ("dnc", _EPISODES | _DIVIDED | {"dnc.partition": "task"}),
    "gmps": ("gmps", _EPISODES | _ADAM | _SHOWN | {"gmps.batch": 8, "gmps.capacity": 50}),
    "rl2": ("rl2", _EPISODES | _ADAM | {"policy.memory": 6}),
    "pearl": ("pearl", _UPDATES | {"pearl.encoder_hidden": [8], "pearl.context": 4}),
}
RELEASED = tuple(KINDS)
"""The kinds that the first release had."""

_MEMORY = {"policy.memory": 4, "method.state_embedding": 3}
_BELIEF = {"method.updates": 2, "method.trials": 2, "method.decoder_hidden": [4]}
_TRIALS = _EPISODES | _ADAM | _MEMORY | _BELIEF | {"baseline.hidden": [4]}
KINDS |= {
    "varibad": ("varibad", _TRIALS | {"method.state_decoder": True, "method.capacity": 50}),
    "recurrent-sac": ("recurrent-sac", _UPDATES | _MEMORY | {"replay.warmup": 4}),
}


def settings(kind):
    algorithm, own = KINDS[kind]
    return {"algorithm": algorithm} | _ALL | own


def train(kind, out, tasks="navigation", changes=None):
    return metarl.train(tasks=tasks, out=out, progress=False, **settings(kind) | (changes or {}))
