name: wandb-digits
program: train.py
method: bayes
run_cap: 12
metric: {name: val_acc, goal: maximize}
parameters:
  width: {values: [16, 64, 256]}
  optimizer:
    parameters:
      lr: {distribution: log_uniform_values, min: 1e-3, max: 0.5}
early_terminate: {type: auto}
