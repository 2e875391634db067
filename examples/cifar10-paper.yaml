# SNGAN with CDL under the published settings. It needs a GPU.
kind: train
dataset: cifar10
recipe: paper
model:
  backbone: sngan
optimizer:
  g_lr: 2e-4
  d_lr: 2e-4
  betas: [0, 0.9]
  decay: linear
evaluation:
  extractor: inception
  samples: 10000
  every: 5000
resources:
  device: cuda
