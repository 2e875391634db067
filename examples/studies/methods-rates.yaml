# Chooses each method's rate for methods-small.yaml: the same three tries each, on another seed.
# All use Adam, though cfd was published with RMSprop.
name: A rate for each method
base:
  dataset: mnist
  model: {backbone: dcgan, width: 16, overshoot: 0.15, d_leak: 0.2, d_gain: 8}
  optimizer: {name: adam}
  steps: 600
  evaluation: {extractor: classifier, samples: 5000, every: null}
variants:
  plain: {method: plain}
  wgan-gp: {method: wgan-gp}
  icr: {method: icr}
  cfd: {method: cfd}
  mode-seeking: {method: mode-seeking}
  cdl: {method: cdl, options: {chcd_pixel_weight: 30}}
  literal CDL:
    options: {siamese: true, cocd_form: literal, cocd_weight: 10, chcd_d_law: unit, chcd_pixel_weight: 0}
vary:
  optimizer: [{g_lr: 1e-3, d_lr: 1e-3}, {g_lr: 4e-3, d_lr: 4e-3}, {g_lr: 1.6e-2, d_lr: 1.6e-2}]
seeds: [0]
