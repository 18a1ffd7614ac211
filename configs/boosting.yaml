# A scikit-learn script, with a sweep file in W&B's format.
program: boosting.py
method: bayes
run_cap: 12
metric:
  name: val_loss
  goal: minimize
parameters:
  learning_rate:
    distribution: log_uniform_values
    min: 0.003
    max: 0.5
  max_depth:
    min: 1
    max: 5
  subsample:
    min: 0.4
    max: 1.0
early_terminate:
  type: auto
