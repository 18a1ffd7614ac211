# A small transformer that predicts the next byte of each line of a text.
name: language
entrypoint: tuner_workloads.language:train
method: random
run_cap: 6
metric: {name: bits_per_byte, goal: minimize, summary: best}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  width: {values: [32, 64]}
  layers: {min: 1, max: 2}
  dropout: {min: 0.0, max: 0.2}
  batch_size: {value: 64}
  epochs: {value: 4}
  text: {value: null}  # a text file; null uses the language reference that ships with Python
early_terminate: {type: auto}
