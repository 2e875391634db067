"""The spec of an import job. Ranks read it too, so this module loads no database code."""

from typing import Literal

from cdlgan.specs.base import Spec
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import DatasetName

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
