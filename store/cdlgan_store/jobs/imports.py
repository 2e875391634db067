"""The specs of jobs that add a dataset or a model. Ranks read them, so no SQL loads here."""

from typing import Literal

from cdlgan.specs.base import Spec
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import DatasetName, ModelName
from cdlgan.specs.train import CheckpointChoice, JobId

UPLOAD = "upload"
BUILT_IN = "built-in"
PREVIEW_FILE = "preview.png"


class ImportSpec(Spec):
    kind: Literal["import"] = "import"
    name: DatasetName
    source: str = UPLOAD
    """`upload`, `built-in`, or an `s3://bucket/prefix` that the operator has allowed."""
    base: DatasetName | None = None
    """A dataset whose images the new one holds too. They are not sent again."""
    options: ImportOptions = ImportOptions()


class KeepSpec(Spec):
    kind: Literal["keep"] = "keep"
    name: ModelName
    job: JobId | None = None
    """Whose model is copied. With none, it is an upload."""
    checkpoint: CheckpointChoice = "auto"


ADDING_KINDS = ("import", "keep")
"""Their spec's `name` is that of what they add."""
