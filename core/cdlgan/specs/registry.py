"""The parts that a spec can name: built-in ones, and those of installed packages."""

import logging
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import ConfigDict

from cdlgan.errors import PluginError
from cdlgan.specs.base import Spec

logger = logging.getLogger(__name__)


class Options(Spec):
    """A part's own fields. Subclass it, with a default and a line of help for each."""


class UncheckedOptions(Options):
    """Those of a plug-in that is not installed here, whose stored work must still open."""

    model_config = ConfigDict(extra="allow")


def lazily(path: str) -> Callable[..., Any]:
    """The function `module:name`, imported when called. Entries load where torch does not."""
    return lambda *arguments: pkgutil.resolve_name(path)(*arguments)


class Registry[Entry](Mapping[str, Entry]):
    """Built-in entries by name, then those of the entry-point group `cdlgan.<kind>s`."""

    def __init__(self, kind: str, entry_type: type[Entry], built_in: Mapping[str, Entry]) -> None:
        self.kind, self._entry_type, self._built_in = kind, entry_type, built_in
        self._failures: dict[str, str] = {}

    @cached_property
    def _installed(self) -> dict[str, tuple[Entry, EntryPoint]]:
        found: dict[str, tuple[Entry, EntryPoint]] = {}
        for point in entry_points(group=f"cdlgan.{self.kind}s"):
            try:
                if point.name in self._built_in or point.name in found:
                    raise ValueError("that name is taken")
                if not isinstance(entry := point.load(), self._entry_type):
                    raise TypeError(f"{point.value} is not a {self._entry_type.__name__}")
                found[point.name] = entry, point
            except Exception as error:  # One broken package must not take the service down.
                self._failures[point.name] = f"{_package(point)} cannot give it: {error}."
                logger.warning("No %s %s. %s", self.kind, point.name, self._failures[point.name])
        return found

    def __getitem__(self, name: str) -> Entry:
        return self._built_in[name] if name in self._built_in else self._installed[name][0]

    def __iter__(self) -> Iterator[str]:
        yield from self._built_in
        yield from sorted(self._installed)

    def __len__(self) -> int:
        return len(self._built_in) + len(self._installed)

    def require(self, name: str) -> Entry:
        if name not in self:
            cause = self._failures.get(name, "Install the package that adds it.")
            raise PluginError(f"The {self.kind} '{name}' is not installed here. {cause}")
        return self[name]

    def plugins(self, *names: str) -> dict[str, str]:
        """`kind/name` and the package, with its version, of those that are not built in."""
        return {
            f"{self.kind}/{name}": _package(self._installed[name][1]) if name in self else "missing"
            for name in names
            if name not in self._built_in
        }

    def options(self, name: object, given: Any, field: str = "options") -> Options:
        entry = self.get(name) if isinstance(name, str) else None
        model: type[Options] = getattr(entry, field, UncheckedOptions)
        return model.model_validate(given)

    def describe(self, schema: dict[str, Any]) -> None:
        """Lists the names in a field's JSON schema, with the package of each plug-in."""
        schema["enum"] = list(self)
        if plugins := self.plugins(*self):
            schema["x-plugins"] = {key.partition("/")[2]: value for key, value in plugins.items()}


def _package(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module
