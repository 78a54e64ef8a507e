"""Frozen settings objects that a run stores as JSON and rebuilds."""

from dataclasses import dataclass, fields
from typing import Any

from retrodict.errors import SettingsError

_BY_NAME: dict[str, type["Settings"]] = {}


@dataclass(frozen=True)
class Settings:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _BY_NAME[cls.__name__] = cls

    def describe(self) -> dict[str, Any]:
        settings = {field.name: _described(getattr(self, field.name)) for field in fields(self)}
        return {"type": type(self).__name__, **settings}

    def refuse_changes(self, previous: "Settings", *names: str) -> None:
        """For the settings that a run cannot go on under other values of."""
        for name in names:
            if (now := getattr(self, name)) != (before := getattr(previous, name)):
                raise SettingsError(
                    f"This run began with {name}={before!r}, and cannot go on with {now!r}. "
                    "Keep that setting, or choose another `out`."
                )

    def _set(self, name: str, value: Any) -> None:
        """Replace a setting by its checked form, in `__post_init__`."""
        object.__setattr__(self, name, value)


def rebuild_settings(description: dict[str, Any]) -> Any:
    settings = dict(description)
    kind = settings.pop("type")
    if kind not in _BY_NAME:
        raise SettingsError(f"The run's settings name {kind}, which this retrodict does not have.")
    for name, value in settings.items():
        if isinstance(value, dict) and value.get("type") in _BY_NAME:
            settings[name] = rebuild_settings(value)
    return _BY_NAME[kind](**settings)


def _described(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.describe()
    return [_described(part) for part in value] if isinstance(value, tuple | list) else value
