# methods.yaml for two CPU cores: narrow networks, a short run, EMA, and a small classifier in
# Inception's place. Each method has its best rate in methods-rates.yaml. docs/results.md has the table.
name: Distance by method, small DCGAN
base:
  dataset: mnist
  model: {backbone: dcgan, width: 16, overshoot: 0.15, d_leak: 0.2, d_gain: 8}
  optimizer: {name: adam, g_lr: 4e-3, d_lr: 4e-3}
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
    optimizer: {g_lr: 1.6e-2, d_lr: 1.6e-2}
    options: {siamese: true, cocd_form: literal, cocd_weight: 10, chcd_d_law: unit, chcd_pixel_weight: 0}
seeds: [10, 11, 12]
