"""The benchmarks are too slow to run here, but each must load against today's library."""

import importlib
import pkgutil

import benchmarks


def test_every_benchmark_loads():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    assert "speed" in names
    for name in names:
        assert importlib.import_module(f"benchmarks.{name}").__doc__
