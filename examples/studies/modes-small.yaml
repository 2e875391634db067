# modes.yaml for two CPU cores, in about 25 minutes a seed: the default recipe, with half the
# batch. docs/results.md has its table.
name: Modes of Stacked MNIST, default recipe
base:
  dataset: stacked:mnist
  model: {backbone: unrolled}
  steps: 10000
  evaluation: {extractor: classifier, samples: 25600, every: 2500}
vary:
  method: [cdl, plain, icr]
  model.d_scale: [0.25, 0.5]
seeds: [20, 21, 22]
