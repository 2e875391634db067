# How many of 1,000 modes survive a discriminator of a quarter the size?
kind: train
dataset: stacked:mnist
recipe: unrolled
method: cdl
model:
  d_scale: 0.25
