"""An entry goes only on complete evidence that its test is gone."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field

from pytest_mps.manifest import moves
from pytest_mps.manifest.editing import swap_entries
from pytest_mps.manifest.entries import IMPORT, Entry, Manifest
from pytest_mps.manifest.matching import Index, file_id, function_id, lies_under, normal_target
from pytest_mps.model.device_names import as_device, as_dtype


@dataclass
class Inventory:
    """What a collection found. Paths are relative to the rootdir."""

    rootdir: str
    roots: list[str]
    partial: bool = False
    whole_folders: list[str] = field(default_factory=list)
    # Each test's id, device type and dtype.
    tests: list[tuple[str, str, str]] = field(default_factory=list)
    # Collectors that were read, and those that were skipped or crashed.
    read: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def prune(listed: Manifest, inventory: Inventory) -> Manifest:
    """Drop the entries of tests that are gone. One whose test has moved stays, for an update to rewrite."""
    nodeids = [nodeid for nodeid, _, _ in inventory.tests]
    collected = moves.Collected(inventory.rootdir, nodeids, set(inventory.read), inventory.whole_folders)
    manifest = moves.retargeted(listed, moves.find(listed, collected))
    index = Index(manifest.entries)
    alive = {id(entry) for nodeid, _, _ in inventory.tests for entry in (*index.exact(nodeid), *index.covering(nodeid))}
    variants: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for nodeid, device, dtype in inventory.tests:
        variants[function_id(nodeid)].add((device, dtype))
    read = set(inventory.read)

    def is_gone(entry: Entry) -> bool:
        target = normal_target(entry)
        if id(entry) in alive or not lies_under(entry, inventory.roots) or lies_under(entry, inventory.unread):
            return False
        path = file_id(target)
        if entry.prefix and "::" not in target:
            return not _any_path_starts_with(os.path.join(inventory.rootdir, path))
        if not os.path.exists(os.path.join(inventory.rootdir, path)):
            return True
        # A file that is there but was not collected may be ignored on this machine only.
        if path not in read or target == path or target.endswith(f"::{IMPORT}"):
            return False
        found = variants.get(function_id(target))
        return found is None or _same_variant_collected(entry, found, manifest)

    pairs = zip(listed.entries, manifest.entries, strict=True)
    return swap_entries(listed, [([entry], []) for entry, followed in pairs if is_gone(followed)])


def _any_path_starts_with(prefix: str) -> bool:
    folder, start = os.path.split(prefix)
    return os.path.isdir(folder) and any(name.startswith(start) for name in os.listdir(folder))


def _variant(entry: Entry) -> tuple[set[str], set[str]]:
    """Return the devices and dtypes that an id names. A test that is gone has no parameter values to ask."""
    words = re.split(r"[-\[\]]", entry.target.partition("::")[2].partition("[")[2])
    stated = {condition.value for condition in entry.conditions if condition.key == "dtype"}
    return {device.type for device in map(as_device, words) if device}, set(
        filter(None, map(as_dtype, words))
    ) or stated


def is_for(entry: Entry, run_devices: set[str], run_dtypes: set[str]) -> bool:
    """Return whether a run of these would collect the entry's test."""
    devices, dtypes = _variant(entry)
    return (not devices or bool(devices & run_devices)) and (not dtypes or bool(dtypes & run_dtypes))


def _same_variant_collected(entry: Entry, found: set[tuple[str, str]], manifest: Manifest) -> bool:
    devices, dtypes = _variant(entry)
    stated = {condition.key: condition.value for condition in entry.conditions}
    if not devices:
        declared = {env.device for env in manifest.environments}
        devices = {stated["device"]} if "device" in stated else declared or {device for device, _ in found}
    devices = devices - {"cpu"} or devices
    return all(any(d == device and (not dtypes or t in dtypes) for d, t in found) for device in devices)
