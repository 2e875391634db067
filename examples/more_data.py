"""Do samples help a classifier with its rare classes?

Two classes are cut to 20 pictures each. One classifier learns from that set as it is, one with the
rare pictures repeated, and one with the rare classes topped up by a GAN that saw only that set.
All are tested on real pictures that were put aside before anything was trained.

    python examples/more_data.py hands.zip --seconds 300
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import cdlgan

RARE_CLASSES, RARE_PICTURES, TEST_SHARE = 2, 20, 0.3


def split(labels, random):
    """The rows to train on, the rows to test on, and the rare labels."""
    rare = np.sort(random.choice(labels.max() + 1, RARE_CLASSES, replace=False))
    train, test = [], []
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        held_out = round(TEST_SHARE * len(rows))
        test.append(rows[:held_out])
        train.append(rows[held_out:][: RARE_PICTURES if label in rare else None])
    return np.concatenate(train), np.concatenate(test), rare


def as_inputs(pixels):
    return F.adaptive_avg_pool2d(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1, 32)


def predictions(pixels, labels, test_pixels, steps, seed):
    """Every set gets the same network, the same first weights and the same number of steps."""
    torch.manual_seed(seed)
    inputs, targets = as_inputs(pixels), torch.from_numpy(labels)
    layers = []
    for before, after in ((inputs.shape[1], 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(before, after, 3, padding=1)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 16, labels.max() + 1))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    padded = F.pad(inputs, (2, 2, 2, 2), "replicate")
    for _ in range(steps):
        rows, (x, y) = torch.randint(len(inputs), (32,)), torch.randint(5, (2,))
        batch = padded[rows, :, y : y + 32, x : x + 32]
        logits = network(batch.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        F.cross_entropy(logits, targets[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return network.eval()(as_inputs(test_pixels)).argmax(1).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="pictures in a folder for each class")
    parser.add_argument("--seconds", type=float, default=300, help="for each seed's GAN")
    parser.add_argument("--resolution", type=int, default=32)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--classifier-steps", type=int, default=700)
    options = parser.parse_args()
    data = cdlgan.load_dataset(options.path, resolution=options.resolution)
    results = defaultdict(list)
    print("| Seed | Rare classes | Topped up with | Accuracy | On the rare classes |")
    print("|---|---|---|---|---|")
    for seed in options.seeds:
        train, test, rare = split(data.labels, np.random.default_rng(seed))
        pixels, labels, truth = data.take(train), data.labels[train], data.labels[test]
        with tempfile.TemporaryDirectory() as folder:
            model = cdlgan.train(
                cdlgan.load_dataset(pixels, labels=labels, resolution=options.resolution),
                folder=folder,
                model={"conditional": True},
                max_seconds=options.seconds,
                seed=seed,
                evaluation=None,
                quiet=True,
            ).model
        lacking = int(np.bincount(labels).max()) - RARE_PICTURES
        # The rare classes come in turn, as they do among the samples.
        added = np.tile(rare, lacking)
        repeats = [np.resize(np.flatnonzero(labels == label), lacking) for label in rare]
        top_ups = {
            "nothing": pixels[:0],
            "oversampling": pixels[np.stack(repeats, 1).ravel()],
            "samples": model.sample(per_class=lacking, classes=rare.tolist(), seed=seed),
        }
        names = ", ".join(data.info.classes[label] for label in rare)
        for name, more in top_ups.items():
            enlarged = np.concatenate([pixels, more]), np.concatenate([labels, added[: len(more)]])
            right = truth == predictions(*enlarged, data.take(test), options.classifier_steps, seed)
            overall, on_rare = 100 * right.mean(), 100 * right[np.isin(truth, rare)].mean()
            results[name].append((overall, on_rare))
            print(f"| {seed} | {names} | {name} | {overall:.1f}% | {on_rare:.1f}% |", flush=True)
    for name, rows in results.items():
        cells = (f"{c.mean():.1f}% ({c.min():.1f} to {c.max():.1f})" for c in np.array(rows).T)
        print(f"| mean (range) | | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
