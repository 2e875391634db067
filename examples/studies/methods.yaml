# The paper's first table: FID of four methods on a DCGAN, on four datasets. 48 runs, for GPUs.
#
# The paper names no subset, crop or number of steps. This assumes 100,000 steps; the training
# splits of MNIST and CIFAR-10; all 202,599 aligned CelebA faces, cropped to the central 178 px;
# and, for its "CelebA-HD", all 30,000 faces of CelebA-HQ, uncropped. Add the last two first:
#
#   cdlgan datasets add celeba img_align_celeba.zip --crop 178 --resolution 64
#   cdlgan datasets add celeba-hd CelebA-HQ-img --resolution 128
#
# Sample counts are the paper's, but for MNIST's, which is assumed. wgan-gp uses the Wasserstein
# loss here, where the paper used the hinge loss.
name: FID by method, DCGAN
base:
  recipe: paper
  model: {backbone: dcgan}
  steps: 100000
  evaluation: {extractor: inception, samples: 10000, every: 10000}
  resources: {device: cuda}
variants:
  MNIST: {dataset: mnist}
  CIFAR-10: {dataset: cifar10}
  CelebA: {dataset: celeba, evaluation.samples: 50000}
  CelebA-HD: {dataset: celeba-hd, evaluation.samples: 3000}
vary:
  method: [icr, cfd, wgan-gp, cdl]
seeds: [0, 1, 2]
