"""Using a model, small and large, through the library, REST and the command line.

python -m benchmarks.uses MODEL PICTURES

MODEL is a conditional model's file, and PICTURES what it learnt from. The library's calls run in a
process that is already warm. Those of REST and the command end when their files are downloaded.
"""

import argparse
import subprocess
from functools import partial
from pathlib import Path

from PIL import Image

import cdlgan
from benchmarks.service import row, serving, timed
from tests.service.harness import CDLGAN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    options = parser.parse_args()
    path, model = options.model.resolve(), cdlgan.load_model(options.model)
    resolution = model.header.shape.resolution
    data = cdlgan.load_dataset(options.pictures, resolution=resolution)
    with serving() as (service, client):
        folder = service.folder

        def command(*words: object) -> None:
            quietly = {"env": service.environment, "cwd": folder, "capture_output": True}
            subprocess.run([*CDLGAN, *map(str, words)], check=True, **quietly)

        def job(**spec: object) -> None:
            done = client.wait(client.submit(spec).id)
            for artifact in client.artifacts(done.id):
                client.download(done.id, artifact.name, folder / f"{done.id}-{artifact.name}")

        def compare(label: str, *calls: partial) -> None:
            row(label, *(timed(call)[0] for call in calls))

        command("datasets", "add", "real", options.pictures.resolve(), "--resolution", resolution)
        print("| | Library | REST | Command |\n|---|---|---|---|")
        compare(
            "Load or add the model",
            partial(cdlgan.load_model, path),
            partial(client.add_model, "m", path),
            partial(command, "models", "add", "other", path),
        )
        for count, drops in ((10, False), (500, False), (500, True)):
            name, flags = f"{count}-{drops}.zip", ["--drop-copies"] * drops
            wanted = {"per_class": count, "drop_copies": drops}
            compare(
                f"{count} of each class{', without copies' * drops}",
                partial(model.write, folder / name, per_class=count, drop_copies=drops and data),
                partial(job, kind="sample", job="model:m", format="zip", **wanted),
                partial(
                    command, "sample", "model:m", "--per-class", count, *flags, "-o", "c" + name
                ),
            )
        scored = {"kind": "evaluate", "reference": "real", "metrics": ["copies"]}
        for count in (10, 500):
            samples = folder / f"{count}-False.zip"
            command("datasets", "add", f"s{count}", samples, "--resolution", resolution)
            compare(
                f"Check those {count} for copies",
                partial(cdlgan.score, samples, data, metrics=["copies"], quiet=True),
                partial(job, dataset=f"s{count}", **scored),
                partial(command, "evaluate", samples, "--reference", "real", "--metric", "copies"),
            )
        (one := folder / "one").mkdir()
        Image.fromarray(model.sample(1)[0].squeeze()).save(picture := one / "sample.png")
        command("datasets", "add", "one", one, "--resolution", resolution)
        compare(
            "Project one of its samples",
            partial(model.project, picture),
            partial(job, kind="project", job="model:m", dataset="one"),
            partial(command, "project", "model:m", picture),
        )
    found = [model.project(sample).psnr for sample in model.sample(8, seed=1)]
    print("Eight more samples come back at", ", ".join(f"{psnr:.0f}" for psnr in found), "dB.")


if __name__ == "__main__":
    main()
