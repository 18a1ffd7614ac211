epochs: 5
model:
  hidden: [32]
  activation: relu
optim:
  lr: 0.001
  weight_decay: 0.0001
