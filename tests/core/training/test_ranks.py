"""DDP on real gloo processes."""

import os
import subprocess
import sys

import pytest
import torch

from tests.core import ranks_script
from tests.core.helpers import ROOT


def launch(folder, count):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.core.ranks_script", str(folder)]
    ranks = [
        subprocess.Popen([*command, str(rank), str(count)], cwd=ROOT, env=environment)
        for rank in range(count)
    ]
    try:
        assert [rank.wait(240) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()
    return folder, [torch.load(folder / f"{rank}.pt") for rank in range(count)]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("two"), 2)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("three"), 3)


@pytest.mark.parametrize("case", ranks_script.CASES)
def test_two_ranks_give_the_gradients_of_one(two, case):
    alone = ranks_script.gradients(case, 1)
    for found in two[1]:
        for player in "dg":
            assert (found["gradients"][case][player] - alone[player]).norm() <= 2e-3 * alone[
                player
            ].norm()


@pytest.mark.parametrize("case", ranks_script.CASES)
def test_replicas_with_batch_norm_stay_identical(two, case):
    first, second = two[1]
    assert first["replicas"][case] == second["replicas"][case]


def test_replicas_with_noise_and_frozen_features_stay_identical(two):
    assert two[1][0]["photo"] == two[1][1]["photo"]


def test_replicas_that_share_batch_norm_in_bfloat16_stay_identical(two):
    assert two[1][0]["bfloat16"] == two[1][1]["bfloat16"]


def test_three_ranks_stop_together_and_resume_as_the_same_run(three):
    ranks = three[1]
    assert [found["stopped at"] for found in ranks] == [1, 1, 1]
    assert len({found[run] for found in ranks for run in ("whole", "resumed")}) == 1
    assert [bool(found["events"]) for found in ranks] == [True, False, False]


def test_ranks_wait_for_hours_while_the_first_scores(three):
    assert all(found["patience"] > 10 * 3600 for found in three[1])


def test_sharded_scoring_equals_one_ranks(three):
    folder, ranks = three
    alone = ranks_script.score(folder).scores
    assert [found["score"] for found in ranks] == [pytest.approx(alone, rel=1e-5)] * 3
