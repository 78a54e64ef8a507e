"""What the journal's entries say today, for the records that release 0.1 wrote."""

from bisect import bisect_right

from retrodict.store.folder import Folder
from retrodict.store.log import Entry, Log, content_checksum
from retrodict.store.manifest import Manifest

# The proposal of a batch until its step is repeated. The step and `discarded` are then set too.
UNKNOWN = "unknown"


def complete_entries(log: Log, folder: Folder) -> None:
    """Those records do not describe themselves, so without the index their columns must tell.

    A result whose points are gone too is left without a batch.
    """
    old = [entry for entry in log.entries if "body_crc32" not in entry]
    if not old:
        return
    points = [entry for entry in log.entries + log.lost if entry["stream"] == "points"]
    points.sort(key=lambda entry: entry["offset"])
    unlisted = [entry for entry in points if "first_id" not in entry]
    _describe_points(points, log, folder)
    starts = [entry["first_id"] for entry in points]
    for entry in (entry for entry in old if entry["stream"] != "points"):
        if "batch" not in entry:
            record = log.read(entry)
            first_id, count = record["id"][0].as_py(), len(record)
            batch = bisect_right(starts, first_id) - 1
            if batch < 0 or first_id >= starts[batch] + points[batch]["simulations"]:
                continue
            entry["batch"] = batch
            if entry["stream"] == "results":
                failed = count - record["failure"].null_count
                entry |= {"first_id": first_id, "count": count, "failed": failed, "seconds": 0.0}
        if entry["stream"] == "results" and entry["batch"] < len(points):
            entry |= reference_to(points[entry["batch"]]) | entry
    # Its writer may have died before listing the last batch, which was then never sent.
    if unlisted and not any(entry.get("batch") == len(points) - 1 for entry in log.entries):
        log.entries.remove(unlisted[-1])


def reference_to(points: Entry) -> Entry:
    """What a result says of its points, by which they are known if they are drawn again."""
    return {"step": points["step"], "points_crc32": content_checksum(points)}


def _describe_points(points: list[Entry], log: Log, folder: Folder) -> None:
    bare = [position for position, entry in enumerate(points) if "first_id" not in entry]
    for position in bare:
        record = log.read(points[position])
        points[position] |= {
            "first_id": record["id"][0].as_py(),
            "points": len(record),
            "stage": record["stage"][0].as_py(),
            "step": points[position - 1]["step"] + 1 if position else 0,
            "proposal": UNKNOWN,
            "discarded": 0,
        }
    for position in bare:
        entry = points[position]
        if position + 1 < len(points):
            entry["simulations"] = points[position + 1]["first_id"] - entry["first_id"]
        else:
            entry["simulations"] = entry["points"] * Manifest.read(folder).problem["replicates"]
