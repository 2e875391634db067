# How many of 1,000 modes survive a discriminator of a quarter the size?
kind: train
dataset: stacked:mnist
steps: 10000
method: cdl
model:
  backbone: unrolled
  d_scale: 0.25
