# The paper's third table: how many of Stacked MNIST's 1,000 modes survive a discriminator of a
# quarter or half the size. 40 runs, for GPUs.
#
# This assumes 10,000 steps, and stacks drawn from all 60,000 training digits at 32 px, uncropped.
# MNIST is fetched on first use. With no network, add its files first:
#
#   cdlgan datasets add mnist PATH
name: Modes of Stacked MNIST
base:
  dataset: stacked:mnist
  recipe: unrolled
  steps: 10000
  evaluation: {extractor: classifier, samples: 25600, every: 1000}
  resources: {device: cuda}
variants:
  DCGAN: {method: plain}
  ICR-GAN: {method: icr}
  # As in the paper recipe: full Siamese pairs, and ChCD on D alone.
  CDL-GAN: {method: cdl, options: {siamese: true, chcd_pixel_weight: 0}}
  CDL with ChCD on pixels: {method: cdl}
vary:
  model.d_scale: [0.25, 0.5]
seeds: [0, 1, 2, 3, 4]
