"""What the workers are doing, for readers. The file is there only while a run goes on."""

import json
from contextlib import suppress
from typing import Any

from retrodict.errors import StoreError
from retrodict.store.folder import DiskFolder

ACTIVITY = "activity.json"


def save_activity(folder: DiskFolder, facts: dict[str, Any]) -> None:
    with suppress(StoreError):  # the journal meets a full disk too, and says so
        folder.replace(ACTIVITY, json.dumps(facts).encode())


def read_activity(folder: DiskFolder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.read(ACTIVITY)))
    except (StoreError, ValueError):
        return {}


def remove_activity(folder: DiskFolder) -> None:
    with suppress(OSError):
        (folder.path / ACTIVITY).unlink()
