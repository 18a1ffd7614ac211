# The small transformer, with AdamW's state split among the workers. Sharding does not change the result.
name: shard_optimizer
entrypoint: tuner_workloads.language:train
method: grid
metric: {name: bits_per_byte, goal: minimize}
shard_optimizer: true
parameters:
  lr: {values: [2e-3, 4e-3, 8e-3]}
  width: {value: 64}
  layers: {value: 2}
  dropout: {value: 0.1}
  batch_size: {value: 64}
  epochs: {value: 4}
