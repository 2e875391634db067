"""An exported model: a folder with the generator, `config.json` and a model card."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import MODEL_FILE, Header
from cdlgan.formats.events import CopyReport, ScoreReport
from cdlgan.formats.files import write_whole, written_whole
from cdlgan.specs.train import TrainSpec

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
CARD_FILE = "README.md"
GENERATOR_FILES = {"safetensors": MODEL_FILE, "onnx": "generator.onnx"}


class Config(BaseModel):
    """All that a program needs to run the generator, and where the generator came from."""

    format_version: int = FORMAT_VERSION
    weights_sha256: str
    step: int
    latent: int
    latent_distribution: Literal["normal", "uniform"]
    resolution: int
    channels: int
    classes: tuple[str, ...]
    """A label is a place in this list. Empty unless the model is conditional."""
    dataset_sha256: str
    score_report: ScoreReport | None
    """Null unless the run scored these very weights."""
    copies: CopyReport | None = None
    """Null unless the run checked these very weights for copies of its pictures."""
    spec: TrainSpec
    extra_terms: tuple[str, ...] | None = None
    """Loss terms of the user's own, which trained it beside those of the spec."""
    plugins: dict[str, str] = {}
    """The package and version of each part that is not built in."""

    @classmethod
    def of(cls, header: Header, weights_sha256: str) -> Self:
        history, model = header.history, header.spec.model
        return cls(
            weights_sha256=weights_sha256,
            step=header.step,
            latent=model.latent,
            latent_distribution="uniform" if header.shape.resolution == 1 else "normal",
            **header.shape.model_dump(exclude={"class_sizes"}),
            dataset_sha256=header.dataset_sha256,
            score_report=history.score_report if history.scored_step == header.step else None,
            copies=history.copies_at(header.step),
            spec=header.spec,
            extra_terms=header.extra_terms,
            plugins=header.plugins,
        )


def write_export(
    folder: Path, config: Config, format: str, write_generator: Callable[[Path], object]
) -> list[Path]:
    """The files written, the generator first."""
    earlier, card = _earlier_export(folder, config), folder / CARD_FILE
    # People write in their model cards.
    is_edited = earlier and card.exists() and card.read_bytes() != _card(earlier, folder)
    write_whole(folder / CONFIG_FILE, f"{config.model_dump_json(indent=2)}\n".encode())
    with written_whole(folder / GENERATOR_FILES[format]) as partial:
        write_generator(partial)
    if not is_edited:
        write_whole(card, _card(config, folder))
    return [folder / name for name in (GENERATOR_FILES[format], CONFIG_FILE, CARD_FILE)]


def _earlier_export(folder: Path, config: Config) -> Config | None:
    """A folder can hold one model in both formats, but not another model, or a project's README."""
    with suppress(OSError, ValidationError):
        earlier = Config.model_validate_json((folder / CONFIG_FILE).read_bytes())
        if earlier.weights_sha256 == config.weights_sha256:
            return earlier
    for name in (*GENERATOR_FILES.values(), CONFIG_FILE, CARD_FILE):
        if (folder / name).exists():
            raise CheckpointError(f"{folder} already holds a {name}. Export to a new folder.")
    return None


def _code(text: str) -> str:
    """Any text as a span of code, in which Markdown sees no markup, and a table no new cell."""
    plain = (c if c.isprintable() and c not in "`|" else f"\\u{ord(c):04x}" for c in text)
    return f"`{''.join(plain) or ' '}`"


def _table(heads: tuple[str, str], rows: dict[str, str]) -> str:
    lines = [heads, ("---", "---"), *rows.items()]
    return "\n".join(f"| {left} | {right} |" for left, right in lines)


def _scores(config: Config) -> str:
    if not (report := config.score_report):
        return "The run did not score these weights."
    features = _code(report.extractor)
    if report.extractor_sha256:
        features += f" (weights {_code(report.extractor_sha256)})"
    dataset = " ".join(map(_code, filter(None, (report.reference, report.reference_sha256))))
    rows = {_code(name): f"{value:.6g}" for name, value in report.scores.items()}
    return (
        f"{_table(('Score', 'Value'), rows)}\n\n"
        f"They come from {report.samples:,} samples of these weights, against "
        f"{report.reference_samples:,} of the dataset {dataset}, "
        f"with the extractor {features}. Compare them only with scores made the same way."
    )


def _copies(report: CopyReport) -> str:
    if report.warning:
        return f"**{report.warning}**"
    return (
        f"{report.share:.1%} of {report.samples:,} samples repeat one of the {report.pictures:,} "
        "training pictures. That is no proof of privacy."
    )


def _usage(config: Config, format: str) -> str:
    if format == "safetensors":
        return (
            '```python\nimport cdlgan\n\nmodel = cdlgan.load_model(".")  # this folder\n'
            'model.grid().save("samples.png")\n```'
        )
    bounds = "-1, 1, " if config.latent_distribution == "uniform" else ""
    draw = f"{config.latent_distribution}({bounds}size=(8, {config.latent}))"
    labels = f', "labels": np.arange(8) % {len(config.classes)}' if config.classes else ""
    scale = "" if config.resolution == 1 else ", in [-1, 1]"
    return (
        "```python\nimport numpy as np\nimport onnxruntime\n\n"
        f'session = onnxruntime.InferenceSession("{GENERATOR_FILES[format]}")\n'
        f"latents = np.random.{draw}.astype(np.float32)\n"
        f'[images] = session.run(None, {{"latents": latents{labels}}})  # N × C × H × W{scale}\n```'
    )


def _card(config: Config, folder: Path) -> bytes:
    """For the formats that the folder holds. The front matter holds no text of a user's."""
    formats = [format for format, name in GENERATOR_FILES.items() if (folder / name).exists()]
    spec, side = config.spec, config.resolution
    makes = "numbers" if side == 1 else f"{side} × {side} pictures"
    facts = {
        "Output": f"{config.channels} × {side} × {side}",
        "Latent": f"{config.latent}, {config.latent_distribution}",
        "Step": f"{config.step:,}" + (f" of {spec.steps:,}" if spec.steps else ""),
        "Dataset": _code(spec.dataset),
        "Dataset's SHA-256": _code(config.dataset_sha256),
        "Weights' SHA-256": _code(config.weights_sha256),
    }
    facts |= {_code(part): _code(package) for part, package in config.plugins.items()}
    if config.extra_terms:
        facts["Extra loss terms"] = ", ".join(map(_code, config.extra_terms))
    labels = {str(label): _code(name) for label, name in enumerate(config.classes)}
    parts = [
        "---\nlibrary_name: cdlgan\ntags:\n- gan\n- image-generation\n---",
        f"# A generator of {makes}",
        f"A {_code(spec.model.backbone)} generator, trained by cdlgan with the method "
        f"{_code(spec.method)}.",
        _table(("", ""), facts),
        "## Use",
        *(_usage(config, format) for format in formats),
        "## Scores",
        _scores(config),
        *(["## Copies", _copies(config.copies)] if config.copies else []),
        *(["## Classes", _table(("Label", "Class"), labels)] if labels else []),
        "## Spec",
        # No line of JSON starts with a backtick, so none can end the fence.
        f"```json\n{json.dumps(spec.model_dump(mode='json'), indent=2)}\n```",
    ]
    return ("\n\n".join(parts) + "\n").encode()
