"""Using a model, small and large, through the library, REST, the command line and the page.

python -m benchmarks.uses MODEL PICTURES LARGER_MODEL

MODEL is a conditional model's file, and PICTURES what it learnt from. LARGER_MODEL makes larger
pictures. The library's calls run in a process that is already warm. The others end when their
files are downloaded, or their result is shown.
"""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page

import cdlgan
from benchmarks import ours
from benchmarks.service import row, serving, timed
from tests.service.harness import CDLGAN
from tests.web.browser import Visit, chromium

PER_CLASS, SCORED = (10, 100), (40, 400)


class OnThePage:
    """Each call opens a view, fills in its form, and waits for the result."""

    def __init__(self, visit: Visit) -> None:
        self.visit = visit

    def _open(self, address: str) -> Page:
        self.visit.open("workers")
        return self.visit.open(address)

    def add(self, name: str, path: Path) -> None:
        page = self._open("models")
        page.get_by_label("File").set_input_files(path)
        page.get_by_label("Name", exact=True).fill(name)
        self.visit.button("Upload").click()
        self.visit.card("Contents").wait_for()

    def sample(self, per_class: int, drop_copies: bool) -> None:
        page = self._open("models/m")
        page.get_by_text("More options").click()
        page.get_by_label("Format").select_option("zip")
        page.get_by_label("Per class").fill(str(per_class))
        page.get_by_label("Drop copies").set_checked(drop_copies)
        with page.expect_response(lambda reply: reply.request.method == "POST") as sent:
            self.visit.button("Make samples").click()
        link = page.locator(f"a[href$='{sent.value.json()['id']}']")
        self.visit.download("Download", page.get_by_role("row").filter(has=link))

    def score(self, dataset: str, reference: str, samples: int | None = None) -> None:
        """For copies or, given a number of samples, for quality."""
        page = self._open(f"datasets/{dataset}")
        page.get_by_text("Score it against another dataset").click()
        page.get_by_label("Against").select_option(reference)
        if samples:
            page.get_by_label("Extractor").select_option("dinov2")
            page.get_by_label("Samples", exact=True).fill(str(samples))
        else:
            page.get_by_label("Measure").select_option("copies")
        self.visit.button("Score it").click()
        self.visit.shown_id("job")
        self.visit.status().filter(has_text="succeeded").wait_for()

    def project(self, name: str, picture: Path) -> None:
        page = self._open(f"models/{name}")
        page.get_by_text("Project a picture").click()
        page.get_by_label("Picture", exact=True).set_input_files(picture)
        self.visit.button("Find its latent").click()
        # REST and the command have made the first two.
        page.locator(".tile").nth(2).wait_for()


def compare(label: str, *calls: Callable[[], object]) -> None:
    row(label, *(timed(call)[0] for call in calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "pictures", "larger_model"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    model = cdlgan.load_model(options.model)
    resolution = model.header.shape.resolution
    data = cdlgan.load_dataset(options.pictures, resolution=resolution)
    with (
        serving() as (service, client),
        chromium() as browser,
        Visit(browser, service.url) as visit,
    ):
        folder, page = service.folder, OnThePage(visit)
        # The page tries a name with no body before it uploads, and cancels imports that are over.
        visit.allow(409, 422)
        visit.open()

        def command(*words: object) -> None:
            quietly = {"env": service.environment, "cwd": folder, "capture_output": True}
            subprocess.run([*CDLGAN, *map(str, words)], check=True, **quietly)

        def job(**spec: object) -> None:
            done = client.wait(client.submit(spec).id)
            for artifact in client.artifacts(done.id):
                client.download(done.id, artifact.name, folder / f"{done.id}-{artifact.name}")

        command("datasets", "add", "real", options.pictures, "--resolution", resolution)
        client.add_model("larger", options.larger_model)
        fields = {"steps": 1, "batch_size": 2, "model": {"backbone": "dcgan", "width": 128}}
        wide = cdlgan.train(ours.noise(128, 8), folder=folder / "w", evaluation=None, **fields)
        wide.model.save(heavy := folder / "heavy.safetensors")
        print("| | Library | REST | Command | Page |\n|---|---|---|---|---|")
        for name, path in (("m", options.model), ("heavy", heavy)):
            compare(
                f"Load or add a model of {path.stat().st_size / 1e6:.0f} MB",
                partial(cdlgan.load_model, path),
                partial(client.add_model, name, path),
                partial(command, "models", "add", f"{name}-2", path),
                partial(page.add, f"{name}-3", path),
            )
        for count, drops in (*((count, False) for count in PER_CLASS), (PER_CLASS[1], True)):
            name, flags = f"{count}-{drops}.zip", ["--drop-copies"] * drops
            wanted = {"per_class": count, "drop_copies": drops}
            compare(
                f"{count} of each class{', without copies' * drops}",
                partial(model.write, folder / name, per_class=count, drop_copies=drops and data),
                partial(job, kind="sample", job="model:m", format="zip", **wanted),
                partial(
                    command, "sample", "model:m", "--per-class", count, *flags, "-o", "c" + name
                ),
                partial(page.sample, count, drops),
            )
        for count in PER_CLASS:
            samples, dataset = folder / f"{count}-False.zip", f"s{count}"
            command("datasets", "add", dataset, samples, "--resolution", resolution)
            compare(
                f"Check those {count} for copies",
                partial(cdlgan.score, samples, data, metrics=["copies"], quiet=True),
                partial(
                    job, kind="evaluate", dataset=dataset, reference="real", metrics=["copies"]
                ),
                partial(command, "evaluate", samples, "--reference", "real", "--metric", "copies"),
                partial(page.score, dataset, "real"),
            )
        few, stored = folder / f"{PER_CLASS[0]}-False.zip", f"s{PER_CLASS[0]}"
        # The first call on each side also reads the reference, whose features are then kept.
        for count in (SCORED[0], *SCORED):
            fields = {"extractor": "dinov2", "samples": count}
            compare(
                f"Score {count} pictures",
                partial(cdlgan.score, samples, few, quiet=True, **fields),
                partial(job, kind="evaluate", dataset=dataset, reference=stored, **fields),
                partial(command, "evaluate", samples, "--reference", few, "--samples", count),
                partial(page.score, dataset, stored, count),
            )
        for name, loaded in (("m", model), ("larger", cdlgan.load_model(options.larger_model))):
            side = loaded.header.shape.resolution
            (one := folder / f"one-{name}").mkdir()
            Image.fromarray(loaded.sample(1)[0].squeeze()).save(picture := one / "sample.png")
            command("datasets", "add", one.name, one, "--resolution", side)
            compare(
                f"Project a sample of {side} px",
                partial(loaded.project, picture),
                partial(job, kind="project", job=f"model:{name}", dataset=one.name),
                partial(command, "project", f"model:{name}", picture),
                partial(page.project, name, picture),
            )
    found = [model.project(sample).psnr for sample in model.sample(8, seed=1)]
    print("Eight more samples come back at", ", ".join(f"{psnr:.0f}" for psnr in found), "dB.")


if __name__ == "__main__":
    main()
