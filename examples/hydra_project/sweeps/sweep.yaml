name: hydra-digits
root: ..
program: src/digits_net/train.py
command: ["${interpreter}", "${program}", "${args_dotted}"]
method: random
run_cap: 8
metric: {name: accuracy, goal: maximize, pattern: 'Validation accuracy is ([0-9.]+)'}
parameters:
  model:
    parameters:
      hidden: {values: [[32], [64, 32]]}
      activation: {values: [relu, tanh]}
  optim:
    parameters:
      lr: {distribution: log_uniform_values, min: 1e-4, max: 0.1}
