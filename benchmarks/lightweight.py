"""`lightweight-gan`'s own trainer on the CPU, with its command's defaults, for a given time.

    pip install lightweight-gan==1.2.1
    python -m benchmarks.lightweight PATH --seconds 600 --resolution 128

It is judged as `benchmarks.photographs` judges ours.
"""

import argparse
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch
from PIL import Image

import cdlgan
from benchmarks.photographs import SAMPLES, Judge
from cdlgan.formats.pictures import grid_png

# It insists on CUDA. These changes to its source, in memory, are all that the CPU needs.
ON_CPU = {
    "assert torch.cuda.is_available()": "assert True",
    ".cuda(self.rank)": "",
    ".cuda(rank)": "",
    "f'cuda:{self.rank}'": "'cpu'",
}


def loaded() -> ModuleType:
    folder = Path(find_spec("lightweight_gan").origin).parent
    package = sys.modules["lightweight_gan"] = ModuleType("lightweight_gan")
    package.__path__ = [str(folder)]
    source = (folder / "lightweight_gan.py").read_text()
    for old, new in ON_CPU.items():
        source = source.replace(old, new)
    exec(source, package.__dict__)
    return package


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--accumulate", type=int, default=4, help="batches of 10 in a step")
    parser.add_argument("--grid", type=Path, default=Path("lightweight.png"))
    options = parser.parse_args()
    data = cdlgan.load_dataset(options.path, resolution=options.resolution)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for index, pixels in enumerate(data.take(torch.arange(len(data)).numpy())):
            Image.fromarray(pixels).save(Path(folder, f"{index}.png"), compress_level=0)
        trainer = loaded().Trainer(
            base_dir=folder,
            image_size=options.resolution,
            batch_size=10,
            gradient_accumulate_every=options.accumulate,
            attn_res_layers=[32],
            disc_output_size=1,
            num_workers=0,
            use_aim=False,
        )
        trainer.evaluate = trainer.save = lambda *_, **__: None  # All its time goes to training.
        trainer.set_data_src(folder)
        started = time.monotonic()
        while time.monotonic() - started < options.seconds:
            trainer.train()
    # Its average is only a stale copy until step 20,000, so the generator itself is sampled.
    generator = trainer.GAN.G.eval()
    with torch.no_grad():
        images = torch.cat([generator(z) for z in torch.randn(SAMPLES, 256).split(20)])
    samples = images.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).numpy()
    options.grid.write_bytes(grid_png(samples[:36]))
    distance, coverage = Judge.of(data)(samples)
    print(f"{trainer.steps} steps, distance {distance:.0f}, coverage {coverage:.2f}")


if __name__ == "__main__":
    main()
