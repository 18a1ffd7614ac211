# ResNet-18 and VGG-16 on CIFAR-10. This takes days on a few CPUs, so use a machine with GPUs.
name: cifar10
entrypoint: tuner_workloads.cifar:train
method: bayes
run_cap: 24
metric: {name: accuracy, goal: maximize}
parameters:
  model: {values: [resnet18, vgg16]}
  lr: {distribution: log_uniform_values, min: 5e-3, max: 2e-1}
  momentum: {min: 0.8, max: 0.95}
  batch_size: {values: [128, 256, 512]}
  lr_decay: {min: 0.85, max: 0.98}  # applied after each epoch
  epochs: {value: 30}
  loaders: {value: 2}  # loader processes for each worker
  data: {value: null}  # the folder cifar-10-batches-py; null downloads it
early_terminate: {type: auto}
