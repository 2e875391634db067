name: Does feature matching help?
base:
  dataset: digits
  model: {backbone: dcgan, width: 16}
  steps: 500
  evaluation: {extractor: classifier, samples: 1000}
vary:
  method: [plain, cdl, feature-matching]
seeds: [0, 1, 2]
