# The Fashion-MNIST CNN, sending only the largest entries of its gradient. One trial for each density.
name: ok_topk
entrypoint: tuner_workloads.fashion:train
method: grid
metric: {name: accuracy, goal: maximize}
sync:
  type: ok_topk
  density: {values: [0.005, 0.02, 0.1]}
  warmup_steps: 50
parameters:
  lr: {value: 3e-3}
  weight_decay: {value: 0.05}
  dropout: {value: 0.2}
  width: {value: 16}
  batch_size: {value: 256}
  epochs: {value: 4}
