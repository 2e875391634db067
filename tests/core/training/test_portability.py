"""What must not depend on the card, or on a user's settings of torch."""

import subprocess
import sys

import numpy as np
import torch
from scipy import stats

from cdlgan.methods.draws import hashed_normal
from tests.core.helpers import ROOT
from tests.core.models import scrambled


def split_mix(state, count):
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_noise_made_on_a_device_is_exact_normal_and_independent():
    assert next(split_mix(0, 1)) == 0xE220A8397B1DCDAF, "SplitMix64's known first value"
    seed = 2**56 - 5
    shares = [(((bits >> 40) + 2**23) % 2**24 + 0.5) / 2**24 for bits in split_mix(seed, 100)]
    one, other = (hashed_normal(torch.empty(4, 2**16), s).flatten() for s in (seed, seed + 1))
    np.testing.assert_allclose(one[:100], stats.norm.ppf(shares), atol=1e-5)
    assert stats.kstest(one, "norm").pvalue > 0.01
    rows = torch.stack([one, other, one.roll(1), one.roll(256)])
    assert (rows.corrcoef() - torch.eye(4)).abs().max() < 0.01


def test_no_picture_is_made_under_tf32(tmp_path):
    model, seen = scrambled(classes="ab"), set()
    flags = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    model.generator.register_forward_hook(lambda *_: seen.update(f.fp32_precision for f in flags))
    model.calibrate()
    model.sample(3)
    model.sample(seeds=[1])
    model.batch(0, 1)
    model.animate(tmp_path / "loop.gif", 2, frames=2)
    assert seen == {"ieee"}
    assert flags[0].fp32_precision == "tf32", "torch's default is back"


FLAGS = """
import sys, torch
from cdlgan.runtime.device import tensor_float_32
from tests.core.models import scrambled
b = torch.backends

def state():
    found = [f.fp32_precision for f in (b.cudnn.conv, b.cudnn.rnn, b.cuda.matmul, b.mkldnn.matmul)]
    for read in (lambda: b.cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try:
            found.append(read())
        except RuntimeError:
            found.append("raises")
    return found

model = scrambled(width=32)
samples = model.sample(8)
for setting in sys.argv[2:]:
    exec(setting)
    before = state()
    for allowed in (True, False):
        with tensor_float_32(allowed):
            assert b.cudnn.allow_tf32 == b.cuda.matmul.allow_tf32 == allowed, setting
            assert "raises" not in state(), setting
    assert (model.sample(8) == samples).all(), setting
    assert state() == before, setting
assert "raises" in state()
model.export(sys.argv[1], "onnx")
"""


def test_a_users_flags_old_or_new_break_nothing_and_are_kept(tmp_path):
    settings = [
        "torch.set_float32_matmul_precision('medium')",
        "b.cudnn.allow_tf32 = False",
        "b.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('highest')",
        "b.cuda.matmul.fp32_precision = 'tf32'",
        "b.fp32_precision = b.cudnn.conv.fp32_precision = 'ieee'",
    ]
    subprocess.run([sys.executable, "-c", FLAGS, tmp_path, *settings], cwd=ROOT, check=True)
