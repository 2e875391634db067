"""`cdlgan project`, and the latents that it finds."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cdlgan.errors import CdlganError
from cdlgan_cli.commands.options import Checkpoint, Json, ModelId, Sets, connect, out_option

if TYPE_CHECKING:
    from cdlgan_cli.commands.session import Session

app = typer.Typer()


@app.command()
def project(
    job: ModelId,
    pictures: Annotated[list[Path], Argument(metavar="PICTURE...", help="One file or several.")],
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="By default, the class is found too.")
    ] = None,
    seed: Annotated[int | None, Option(help="Decides where the search starts.")] = None,
    checkpoint: Checkpoint = None,
    sets: Sets = None,
    out: Annotated[str | None, out_option("The folder for the results.")] = None,
    as_json: Json = False,
) -> None:
    """Find the latent nearest to each picture. `sample --latent` morphs between them."""
    from cdlgan_cli.client.uploads import Upload
    from cdlgan_cli.commands.local_pictures import check_before_upload, imported
    from cdlgan_cli.commands.overrides import overridden, without_none
    from cdlgan_cli.commands.session import printed_if_stopped
    from cdlgan_cli.commands.train_stages import output_parent, stem_of
    from cdlgan_cli.display import output

    uploads, folder = list(map(Upload, pictures)), output_parent(None, Path(out) if out else None)
    given = without_none(job=job, class_name=class_name, seed=seed, checkpoint=checkpoint)
    request, found = overridden({"kind": "project", **given}, sets or ()), []
    with printed_if_stopped(as_json), connect(needs_worker=True) as session, ExitStack() as stack:
        request = session.with_ids(request)
        check_before_upload(session, request, ["dataset"])
        resolution = session.shape(request["job"]).resolution
        # A picture that cannot be read is told before any search begins.
        datasets = [stack.enter_context(imported(session, each, resolution)) for each in uploads]
        for picture, dataset in zip(pictures, datasets, strict=True):
            done = session.run(request | {"dataset": dataset.name}, leave_running=False)
            result, files = done.result or {}, []
            # Latents of other weights would not go together, and the job may still be training.
            request["checkpoint"] = result["step"]
            for ending in ("png", "json"):
                path = folder / f"{stem_of(picture)}-{done.id}.{ending}"
                files.append(str(session.fetch(done.id, f"projection.{ending}", path)))
            found.append({**done.model_dump(mode="json"), "files": files})
            if not as_json:
                output.line(*files, f"{result['psnr']:.1f} dB", result["class_name"])
    if as_json:
        output.json_document(found if found[1:] else found[0])
    elif found[1:]:
        latents = (f"--latent={each['files'][1]}" for each in found)
        morph = shlex.join(["cdlgan", "sample", job, *latents, "-o", "morph.gif"])
        output.say(f"To morph between them: {morph}")


def sampling_of(session: "Session", sources: list[str]) -> dict[str, Any]:
    """The fields of a sample spec that give these projections: their files, or their jobs."""
    from pydantic import BaseModel, ValidationError

    from cdlgan_cli.commands.local_pictures import is_path

    class Projection(BaseModel):
        weights_sha256: str
        step: int
        latent: list[float]
        class_name: str | None

    def read(source: str) -> Projection:
        def result(name: str) -> object:
            return session.job(session.job_id(name)).result

        try:
            if is_path(source, result):
                return Projection.model_validate_json(Path(source).read_bytes())
            return Projection.model_validate(result(source))
        except ValidationError:
            message = f"--latent {source}: Give a .json file of `cdlgan project`, or its job."
            raise CdlganError(message) from None

    found = list(map(read, sources))
    if len({each.weights_sha256 for each in found}) > 1:
        raise CdlganError("These latents are of different models. Project with one of them.")
    return {
        "latents": [each.latent for each in found],
        "classes": [each.class_name for each in found if each.class_name is not None],
        "checkpoint": found[0].step,
    }
