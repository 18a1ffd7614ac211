# The Fashion-MNIST CNN, with four replicas that are averaged every `period` steps. One trial for each period.
name: local_sgd
entrypoint: tuner_workloads.fashion:train
method: grid
metric: {name: accuracy, goal: maximize}
sync:
  type: local_sgd
  period: {values: [2, 8, 32]}
  warmup_steps: 50
  clip_norm: 5
parameters:
  lr: {value: 3e-3}
  weight_decay: {value: 0.05}
  dropout: {value: 0.2}
  width: {value: 16}
  batch_size: {value: 256}
  epochs: {value: 4}
