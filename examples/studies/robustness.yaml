# Badly tuned Adam, with and without CDL, in docs/results.md. About ten minutes on two cores.
name: Robustness to Adam's settings
base:
  dataset: mnist
  model: {backbone: dcgan, width: 16}
  optimizer: {name: adam}
  steps: 1200
  evaluation: {extractor: classifier, samples: 5000, every: null}
variants:
  rate 2e-4: {optimizer: {g_lr: 2e-4, d_lr: 2e-4}}
  rate 1e-3: {optimizer: {g_lr: 1e-3, d_lr: 1e-3}}
  rate 2e-3: {optimizer: {g_lr: 2e-3, d_lr: 2e-3}}
vary:
  optimizer.betas: [[0, 0.9], [0.5, 0.999]]
  method: [plain, cdl]
seeds: [10, 11, 12]
