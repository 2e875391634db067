# methods.yaml for two CPU cores: narrow networks, a short run, and a small classifier in
# Inception's place. It uses the default recipe, since the paper's learns little in so few steps.
# Its figures compare only with each other, within one dataset.
name: Distance by method, small DCGAN
base:
  model: {backbone: dcgan, width: 16}
  steps: 1200
  evaluation: {extractor: classifier, samples: 5000, every: 300}
variants:
  MNIST: {dataset: mnist}
  CIFAR-10: {dataset: cifar10}
vary:
  method: [icr, cfd, wgan-gp, cdl]
seeds: [0, 1, 2]
