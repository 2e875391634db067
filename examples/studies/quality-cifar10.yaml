# quality.yaml on CIFAR-10, where a score costs as much as half a run. Of 1e-3, 2e-3 and 4e-3, the
# ordinary GAN did best at 2e-3 on seed 0. About ten minutes on two cores.
name: The default recipe on CIFAR-10, beside ordinary GANs
base:
  dataset: cifar10
  model: {backbone: dcgan, width: 16}
  steps: 1200
  evaluation: {extractor: "timm:resnet18", samples: 1000, reference_samples: 5000, every: null}
variants:
  default: {}
  default, first steps: {steps: 200, evaluation.every: 50}
  default without CDL: {method: plain}
  first default:
    optimizer.name: adam
    model: &ordinary {overshoot: 0, d_leak: 0.2, d_gain: 1}
    options: {chcd_g_weight: 10, chcd_pixel_weight: 0}
  plain 2e-3 with EMA:
    {method: plain, model: *ordinary, optimizer.name: adam}
  plain 2e-3:
    {method: plain, model: *ordinary, optimizer.name: adam, ema: null}
seeds: [10, 11, 12]
