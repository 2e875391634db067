"""Running out of memory."""

import subprocess
import sys

import pytest
import torch

from cdlgan.errors import OutOfMemoryError
from cdlgan.runtime.memory import PeakBytes
from cdlgan_store.jobs.outcomes import OUT_OF_MEMORY
from cdlgan_worker.rank import _outcome_after
from tests.core.helpers import ROOT

UNDER_A_LIMIT = """
import re, resource, sys, psutil, pathlib, torch
from cdlgan import CdlganError
from tests.core.helpers import noise, run
torch.set_num_threads(1)
fields = dict(images=noise(8, 64), steps=1, model={"width": 8}, precision="float32")
folder = pathlib.Path(sys.argv[1])
run(folder, **fields)
limit = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    run(folder, batch_size=4096, **fields)
except CdlganError as error:
    print(error)
    named = int(re.search(r"batch_size (\\d+) fits in", str(error))[1])
assert named >= 16 and run(folder, batch_size=named, **fields)[0].finished
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_the_batch_size_that_is_named_fits(tmp_path):
    subprocess.run([sys.executable, "-c", UNDER_A_LIMIT, tmp_path], cwd=ROOT, check=True)


def test_a_peak_counts_what_is_held_at_once_and_no_view():
    outside = torch.ones(1000)
    with PeakBytes() as work:
        for _ in range(3):
            both = outside.view(10, 100).mul_(2) + 1, torch.zeros(500)
            del both
    assert work.peak == 4 * 1500


def test_a_job_fails_with_the_advice_in_the_words_that_a_worker_knows():
    outcome = _outcome_after(OutOfMemoryError("Try 8."))
    assert (outcome.kind, outcome.reason) == ("failed", f"{OUT_OF_MEMORY} Try 8.")
