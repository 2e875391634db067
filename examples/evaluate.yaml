# Scores another tool's samples, added as the dataset `their-samples`.
kind: evaluate
dataset: their-samples
reference: cifar10
extractor: inception
metrics: [fid, kid, inception_score, precision_recall]
samples: 10000
