# The one-dimensional teaching GAN. Its grid is a histogram over N(0, 1).
kind: train
dataset: gaussian-1d
recipe: toy
loss: non-saturating
