"""Everything that files of an earlier format version need, so that no other code knows of them.

Each function takes what a file holds, and gives what today's code would have written.
"""

from typing import Any

Json = dict[str, Any]

# Before format version 3, a stage recorded a hash of the source files. These computed what its
# version 1 does.
_HASHES_OF_VERSION_1 = {
    *("a2502b8bb8345d16", "cefdfedff73ed6bb", "14324c4ade707e66"),
    *("3444e2102a55b71e", "7ed97c1dc984775b", "9490a4ce4d122915"),
}
_REGROUPED = ("daat", "udapter")  # Their optimiser state has another layout since version 4.


def config(stored: Json) -> Json:
    """A run that is older than the guard has none, whatever the default is now."""
    if not isinstance(adapt := stored.get("adapt"), dict):
        return stored
    kept = {key: value for key, value in adapt.items() if key != "default_guard"}
    return stored | {"adapt": {"guard": False} | kept}


def manifest(stored: Json) -> Json:
    """run.json."""
    if "stages" not in stored:
        return stored
    stages = {
        name: done | {"code": "1"} if done.get("code") in _HASHES_OF_VERSION_1 else done
        for name, done in stored["stages"].items()
    }
    found: Json = (
        {"checksums": {}} | stored | {"stages": stages, "config": config(stored["config"])}
    )
    is_regrouped = stored["format_version"] < 4 and found["config"].get("method") in _REGROUPED
    if is_regrouped and "adapt" not in stages:
        found["restarting"] = [*found["restarting"], "adapt"]
    return found


def model(stored: Json) -> Json:
    """model.json. In version 3, an exit before the first layer implied a frozen encoder."""
    kept = {key: value for key, value in stored.items() if key != "first_exit"}
    return (
        kept | {"frozen": True, "chained_ngrams": True} if stored.get("first_exit") == 0 else kept
    )


def results(stored: Json) -> Json:
    """A classifier's results.json, with the fields that later versions added."""
    added: Json = {"early_exits": True, "first_exit": 1, "test_domain": "target"}
    added |= {"calibration": None, "source": None, "sampled": {}, "stated_class_shares": None}
    return added | {"reading": None, "multi_label": False} | stored


def cell(stored: Json) -> Json:
    """A sweep's record. One that names no version of the code is older than any second version."""
    first = {"stages": dict.fromkeys(("source", "adapt", "exit", "evaluate"), "1")}
    return {"code": first} | stored | {"config": config(stored["config"])}
