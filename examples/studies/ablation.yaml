# The paper's second table: SNGAN alone, with each term of CDL, and with both, under two pairs of
# Adam's betas. 24 runs, for GPUs.
#
# The paper names no subset, crop or number of steps. This assumes 100,000 steps, and all 30,000
# faces of CelebA-HQ, uncropped, at 128 px. Add them first:
#
#   cdlgan datasets add celeba-hd CelebA-HQ-img --resolution 128
name: Each term of CDL, SNGAN on CelebA-HD
base:
  dataset: celeba-hd
  recipe: paper
  model: {backbone: sngan}
  steps: 100000
  evaluation: {extractor: inception, samples: 3000, every: 5000}
  resources: {device: cuda}
variants:
  SNGAN: {method: plain}
  SNGAN + CoCD: {method: cocd}
  SNGAN + ChCD: {method: chcd}
  SNGAN + CDL: {method: cdl}
vary:
  optimizer.betas: [[0, 0.9], [0.5, 0.999]]
seeds: [0, 1, 2]
