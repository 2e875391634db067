# modes.yaml for two CPU cores: a fifth of the steps, and three seeds.
name: Modes of Stacked MNIST, short runs
base:
  dataset: stacked:mnist
  recipe: unrolled
  steps: 2000
  evaluation: {extractor: classifier, samples: 25600, every: 500}
variants:
  DCGAN: {method: plain}
  ICR-GAN: {method: icr}
  CDL-GAN: {method: cdl, options: {siamese: true, chcd_g_weight: 0}}
  CDL with ChCD on G: {method: cdl}
vary:
  model.d_scale: [0.25, 0.5]
seeds: [0, 1, 2]
