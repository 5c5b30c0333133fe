# The runs of sweep.toml, handed out by W&B. In this folder:
#   wandb sweep --project navigation sweep.yaml
#   wandb agent ENTITY/navigation/ID
program: train.py
command: ["${env}", "${interpreter}", "${program}", "${args_json}"]
method: grid
metric: { name: eval/return/step_1, goal: maximize }
parameters:
  tasks: { value: navigation }
  iterations: { value: 40 }
  algorithm: { values: [maml-trpo, promp] }
  inner.lr: { values: [0.2, 0.5] }
  policy.hidden: { values: [[64, 64], [100, 100]] }
  seed: { values: [0, 1, 2] }
