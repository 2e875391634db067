# ablation.yaml for two CPU cores, and no network: the built-in digits, narrow networks, a short
# run at ten times the learning rate, one D step, and a small classifier in Inception's place.
name: Each term of CDL, small SNGAN on digits
base:
  dataset: digits
  recipe: paper
  model: {backbone: sngan, width: 8}
  steps: 1000
  d_steps: 1
  optimizer: {g_lr: 2e-3, d_lr: 2e-3}
  evaluation: {extractor: classifier, samples: 1797, every: 200}
variants:
  SNGAN: {method: plain}
  SNGAN + CoCD: {method: cocd}
  SNGAN + ChCD: {method: chcd}
  SNGAN + CDL: {method: cdl}
vary:
  optimizer.betas: [[0, 0.9], [0.5, 0.999]]
seeds: [0, 1, 2]
