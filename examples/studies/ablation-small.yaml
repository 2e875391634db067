# ablation.yaml for two CPU cores, and no network: the built-in digits, narrow networks, a short
# run at ten times the learning rate, one D step, EMA, and a small classifier in Inception's place.
# docs/results.md has its table.
name: Each term of CDL, small SNGAN on digits
base:
  dataset: digits
  model: {backbone: sngan, width: 8}
  optimizer: {name: adam}
  augment: []
  steps: 500
  evaluation: {extractor: classifier, samples: 1797, every: null}
variants:
  plain: {method: plain}
  CoCD: {method: cocd}
  ChCD on D: {method: chcd, options: {chcd_pixel_weight: 0}}
  ChCD on G: {method: chcd, options: {chcd_d_weight: 0, chcd_g_weight: 10, chcd_pixel_weight: 0}}
  ChCD on pixels: {method: chcd, options: {chcd_d_weight: 0}}
  cdl: {method: cdl}
  literal CDL:
    options:
      {siamese: true, cocd_form: literal, cocd_weight: 10, chcd_d_law: unit, chcd_d_scale: 1, chcd_pixel_weight: 0}
vary:
  optimizer.betas: [[0, 0.9], [0.5, 0.999]]
seeds: [10, 11, 12]
