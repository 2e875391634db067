# methods.yaml for two CPU cores: narrow networks, a short run, one D step, and a small classifier
# in Inception's place. Its figures compare only with each other, within one dataset.
name: Distance by method, small DCGAN
base:
  recipe: paper
  model: {backbone: dcgan, width: 16}
  steps: 1200
  d_steps: 1
  evaluation: {extractor: classifier, samples: 5000, every: 300}
variants:
  MNIST: {dataset: mnist}
  CIFAR-10: {dataset: cifar10}
vary:
  method: [icr, cfd, wgan-gp, cdl]
seeds: [0, 1, 2]
