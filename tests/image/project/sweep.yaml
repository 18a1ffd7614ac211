entrypoint: train.py:train
method: grid
metric: {name: loss}
parameters:
  lr: {values: [0.01, 0.1]}
