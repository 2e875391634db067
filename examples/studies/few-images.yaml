# 1,000 training images, scored against held-out ones. docs/results.md adds its datasets.
name: 1,000 training images
base:
  dataset: mnist-1000
  model: {backbone: dcgan, width: 16}
  steps: 1200
  evaluation: {reference: mnist-test, extractor: classifier, samples: 5000, every: null}
variants:
  default: {}
  plain with EMA:
    {method: plain, augment: [], model: &ordinary {overshoot: 0, d_leak: 0.2, d_gain: 1}, optimizer.name: adam}
  plain:
    {method: plain, augment: [], model: *ordinary, optimizer.name: adam, ema: null}
seeds: [10, 11, 12]
