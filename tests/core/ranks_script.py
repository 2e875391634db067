"""One rank of `test_ranks.py`. It leaves what it found in the folder, for the tests to compare."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

from cdlgan import LossTerm
from cdlgan.ranks import Ranks, join
from cdlgan.runtime.tensors import tensors_sha256
from cdlgan.scores import evaluate
from cdlgan.specs.base import merge
from cdlgan.specs.methods import METHODS
from tests.core.helpers import EVERY_OPTION, PHOTO, evaluate_spec, noise, run, tiny_gan


class Centred(LossTerm):
    """It mixes a global mean with each rank's own samples, so ranks must exchange gradients."""

    def generator_loss(self, update):
        return 10 * (update.fake - update.batch_mean(update.fake) - 0.3).pow(4).mean()


# `tiny_gan` runs on the CPU, whatever device the spec names.
SHARED_NORM = {
    "model": {"backbone": "unrolled", "sync_batch_norm": True},
    "resources": {"device": "cuda"},
}
CASES = {
    **{method: {"method": method} for method in METHODS},
    "paper": {"recipe": "paper", "d_steps": 2},
    "chcd on g": {"options": {"chcd_g_weight": 10}},
    "every option": EVERY_OPTION,
    "photo's D": {
        "shared_fakes": True,
        "augment": "auto",
        "augment_target": 0.6,
        "augment_ramp": 0,
        "model": {"discriminator": "photo", "d_options": PHOTO["model"]["d_options"]},
        "options": {"chcd_feature_weight": 1},
    },
    "one twin": {"method": "cocd", "options": {"twin_every": 100}},
    "own term": {"method": "plain", "extra_terms": [Centred()]},
    "shared norm": merge(SHARED_NORM, {"recipe": "unrolled"}),
    "shared class norm": merge(SHARED_NORM, {"model": {"backbone": "dcgan", "conditional": True}}),
}


def gradients(case, processes):
    """Of both players, by default with `adain`, which has no BatchNorm."""
    fields = {
        "model": {"backbone": "adain"},
        "batch_size": 12,
        "resources": {"processes": processes},
    }
    gan, found = tiny_gan(**merge(fields, CASES[case])), {}
    for name, optimizer in (("d", gan.d_optimizer), ("g", gan.g_optimizer)):

        def record(name=name, optimizer=optimizer):
            found[name] = torch.cat(
                [w.grad.flatten() for w, _ in optimizer.trained if w.grad is not None]
            )
            gan.zero_grad()

        optimizer.step = record
    gan.step(0)
    return found


def replica_hash(fields, processes):
    gan = tiny_gan(**merge(fields, {"batch_size": 12, "resources": {"processes": processes}}))
    for step in range(3):
        gan.step(step)
    return tensors_sha256(gan.state_dict())


def score(folder):
    labelled = noise(150)
    spec = evaluate_spec(job="a", extractor="classifier", samples=200, metrics=["fid"])
    cache = folder / f"cache-{Ranks(torch.device('cpu')).count}"
    return evaluate(
        spec, folder / "whole" / "generator.safetensors", labelled, cache=cache, device="cpu"
    )


def main(folder, rank, count):
    torch.set_num_threads(1)
    cpu = torch.device("cpu")
    join(cpu, init_method=f"file://{folder}/rendezvous", rank=rank, world_size=count)
    fields = {"batch_size": 12, "resources": {"processes": count}, "images": noise(7)}
    found = {"whole": run(folder / "whole", **fields)[0].weights_sha256}
    stopped, events = run(folder / "parts", stop=lambda trainer: rank == count - 1, **fields)
    dist.barrier()
    checkpoint = folder / "parts" / f"checkpoint-{stopped.step:08d}.safetensors"
    found |= {"stopped at": stopped.step, "events": len(events)}
    found["resumed"] = run(folder / "parts", resume=checkpoint, **fields)[0].weights_sha256
    found["patience"] = dist.group.WORLD._get_backend(cpu).options._timeout.total_seconds()
    found["score"] = score(folder).scores
    if count == 2:
        found["gradients"] = {case: gradients(case, count) for case in CASES}
        found["replicas"] = {case: replica_hash(CASES[case], count) for case in CASES}
        found["bfloat16"] = replica_hash({**SHARED_NORM, "precision": "bfloat16"}, count)
        found["photo"] = replica_hash(PHOTO, count)
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
