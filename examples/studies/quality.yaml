# Quality at equal steps and time to quality, in docs/results.md. About ten minutes on two cores.
name: The default recipe, beside ordinary GANs
base:
  dataset: mnist
  model: {backbone: dcgan, width: 16}
  steps: 1200
  evaluation: {extractor: classifier, samples: 5000, every: null}
variants:
  default: {}
  default, first steps: {steps: 400, evaluation.every: 20}
  default without CDL: {method: plain}
  first default:
    optimizer.name: adam
    model: &ordinary {overshoot: 0, d_leak: 0.2, d_gain: 1}
    options: {chcd_g_weight: 10, chcd_pixel_weight: 0}
  plain 4e-3 with EMA:
    {method: plain, model: *ordinary, optimizer: {name: adam, g_lr: 4e-3, d_lr: 4e-3}}
  plain 2e-3:
    {method: plain, ema: null, model: *ordinary, optimizer: {name: adam, g_lr: 2e-3, d_lr: 2e-3}}
  plain 4e-3:
    {method: plain, ema: null, model: *ordinary, optimizer: {name: adam, g_lr: 4e-3, d_lr: 4e-3}}
  plain 8e-3:
    {method: plain, ema: null, model: *ordinary, optimizer: {name: adam, g_lr: 8e-3, d_lr: 8e-3}}
seeds: [10, 11, 12]
