"""Where each test will run."""

from enum import Enum, auto
from typing import NamedTuple

import pytest

from pytest_mps.devices import kernels
from pytest_mps.manifest.matching import Expectation
from pytest_mps.model.environment import Environment
from pytest_mps.session.collection import ImportItem
from pytest_mps.session.context import Context
from pytest_mps.session.resume.item_keys import collected_id, stable_id


class Route(Enum):
    """How a test gets its outcome."""

    IN_PLACE = auto()
    OWN_PROCESS = auto()
    # In a process of its own, unless it ends in another way there.
    KNOWN_CRASH = auto()
    NOT_RUN = auto()
    # It stands for the import of its file.
    IMPORT = auto()


class Plan(NamedTuple):
    """What is known of a test before it runs."""

    item: pytest.Item
    # The id in the manifest.
    nodeid: str
    environment: Environment
    dtype: str
    # What the manifest lists for it, and what it is judged by. They differ under --runxfail.
    listed: Expectation
    expectation: Expectation
    route: Route


def plan_for(item: pytest.Item, context: Context) -> Plan:
    """Look a test up in the manifest, and decide where it runs."""
    nodeid = item.nodeid
    # Some xdist releases append "@group" to ids under --dist=loadgroup.
    if nodeid.startswith(collected_id(item) + "@"):
        nodeid = collected_id(item)
    # Only an update, which compares two collections, decides that an id is to be listed in its stable form.
    index = context.expectations.index
    if (stable := stable_id(item)) != collected_id(item) and index.exact(stable) and not index.exact(nodeid):
        nodeid = stable
    device = context.selection.device_of(item)
    if device not in context.devices and not kernels.is_present(device):
        device = context.selection.main_device  # The parameter is just a word, or the test will skip.
    environment, dtype = context.machine.environment(device), context.selection.dtype_of(item)
    expectation = context.expectations.of(nodeid, environment, dtype)
    if expectation.entry and context.config.getoption("setuponly", False):
        expectation = expectation._replace(covers_several=True)  # The test is not called, so a pass says nothing.
    judged_by = expectation
    if context.settings.runxfail and expectation.entry and not expectation.entry.is_instruction:
        judged_by = Expectation()
    return Plan(item, nodeid, environment, dtype, expectation, judged_by, _route(item, expectation, context))


def _route(item: pytest.Item, expectation: Expectation, context: Context) -> Route:
    settings, entry = context.settings, expectation.entry
    known_to_crash = entry is not None and entry.may_crash
    unrun = entry is not None and settings.leaves_unrun(entry)
    if isinstance(item, ImportItem):
        # An entry that covers a file does not keep it from being imported, so then the outcome is known.
        skipped = entry is not None and entry.is_instruction
        return Route.NOT_RUN if skipped or (unrun and item.crash is None and item.error is None) else Route.IMPORT
    if unrun:
        return Route.NOT_RUN
    if settings.isolate == "off":
        return Route.IN_PLACE
    marked = item.get_closest_marker("mps_isolate") or item.config.hook.pytest_mps_isolates(item=item)
    if marked or expectation.isolate or settings.isolate == "each":
        return Route.OWN_PROCESS
    return Route.KNOWN_CRASH if known_to_crash else Route.IN_PLACE
