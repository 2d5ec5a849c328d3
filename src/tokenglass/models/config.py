"""Typed, bounded access to a `config.json`, which is untrusted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tokenglass.base.errors import ModelError

SIZE_LIMIT = 1 << 24
LAYER_LIMIT = 1024


@dataclass(frozen=True)
class Config:
    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    def count(self, key: str, default: int | None = None, limit: int = SIZE_LIMIT, *, low: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or not low <= value <= limit:
            raise self.wrong(key, f"a whole number from {low} to {limit:,}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 1e-30 < value < 1e30:
            raise self.wrong(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise self.wrong(key, "true or false")
        return value

    def numbers(self, key: str, count: int) -> list[float]:
        values = self.get(key)
        if not isinstance(values, list) or len(values) != count:
            raise self.wrong(key, f"a list of {count} numbers")
        return [Config({key: value}).number(key) for value in values]

    def per_layer(self, key: str, supported: Collection[Any], default: list[Any]) -> list[Any]:
        values = self.get(key, default)
        if not isinstance(values, list) or len(values) < len(default):
            raise self.wrong(key, f"a list with an entry for each of the {len(default)} layers")
        return [Config({key: value}).among(key, supported) for value in values[: len(default)]]

    def section(self, key: str) -> "Config":
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.wrong(key, "an object")
        return Config(value)

    def among(self, key: str, supported: Collection[Any], default: Any = None) -> Any:
        """Return a key's value, refusing any that is not supported. For keys that change the mathematics."""
        value = self.get(key, default)
        if value not in list(supported):
            handled = ", ".join(str(choice) for choice in supported if choice is not None)
            raise ModelError(
                f"The model's config sets {key} to {value!r:.80}, which is not supported. "
                + (f"Use a model with one of: {handled}." if handled else "Use a model without it.")
            )
        return value

    def wrong(self, key: str, expected: str) -> ModelError:
        found = f"is {self.values[key]!r:.80}" if key in self.values else "is missing"
        return ModelError(f"{key} in the model's config {found}; it must be {expected}. Mend the config.")
