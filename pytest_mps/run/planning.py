"""Where each test will run."""

from enum import Enum, auto
from typing import NamedTuple

import pytest

from pytest_mps.isolation.catalog import collected_id
from pytest_mps.manifest.environment import Environment
from pytest_mps.manifest.matching import Expectation
from pytest_mps.run.collection import ImportItem
from pytest_mps.run.context import Context


class Route(Enum):
    SHARED_CHILD = auto()
    OWN_CHILD = auto()
    THIS_PROCESS = auto()
    NOT_RUN = auto()
    IMPORT = auto()


class Plan(NamedTuple):
    item: pytest.Item
    # The id in the manifest.
    nodeid: str
    environment: Environment
    dtype: str
    expectation: Expectation
    route: Route


def plan_for(item: pytest.Item, context: Context) -> Plan:
    nodeid = item.nodeid
    # Some xdist releases append "@group" to ids under --dist=loadgroup.
    if nodeid.startswith(collected_id(item) + "@"):
        nodeid = collected_id(item)
    environment = context.machine.environment(context.selection.device_of(item))
    dtype = context.selection.dtype_of(item)
    expectation = context.expectations.of(nodeid, environment, dtype)
    return Plan(item, nodeid, environment, dtype, expectation, _route(item, expectation, context))


def _route(item: pytest.Item, expectation: Expectation, context: Context) -> Route:
    settings, entry = context.settings, expectation.entry
    known_to_die = entry is not None and entry.may_die
    unrun = entry is not None and settings.leaves_unrun(entry)
    if isinstance(item, ImportItem):
        # A wide entry does not keep a file from being imported, so then the outcome is known.
        skipped = entry is not None and entry.is_instruction
        return Route.NOT_RUN if skipped or (unrun and item.death is None) else Route.IMPORT
    if unrun:
        return Route.NOT_RUN
    if settings.isolate == "off":
        return Route.THIS_PROCESS
    asked = settings.isolate == "each" or getattr(context.config.option, "forked", False)
    marked = any(mark.name in ("mps_isolate", "forked") for mark in item.iter_markers())
    return Route.OWN_CHILD if asked or marked or known_to_die or expectation.isolate else Route.SHARED_CHILD
