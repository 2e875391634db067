"""The records of a TensorBoard file. It reads only files with `tfevents` in their names."""

import io
from collections.abc import Mapping
from typing import Any

from PIL import Image


def first_record(time: float) -> bytes:
    return _record(wall_time=time, file_version="brain.Event:2")


def scalars_record(time: float, step: int, values: Mapping[str, float]) -> bytes:
    scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
    return _record(wall_time=time, step=step, summary={"value": scalars})


def picture_record(time: float, step: int, name: str, png: bytes) -> bytes:
    width, height = Image.open(io.BytesIO(png)).size
    image = {"width": width, "height": height, "encoded_image_string": png}
    return _record(wall_time=time, step=step, summary={"value": [{"tag": name, "image": image}]})


def _record(**fields: Any) -> bytes:
    # Few processes ever write one, so TensorBoard is not imported at their start.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    RecordWriter(buffer := io.BytesIO()).write(Event(**fields).SerializeToString())
    return buffer.getvalue()
