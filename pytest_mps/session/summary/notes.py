"""What a run shows beyond the outcomes of its tests, for the summary and the reports."""

from collections.abc import Iterator

from pytest_mps.compat.pytest import summary_counts
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.model.run_info import Notes, Scope
from pytest_mps.session.context import Context
from pytest_mps.session.summary.tally import Tally


def notes_of(context: Context, tally: Tally, scope: Scope, complete: bool) -> Notes:
    """Return a run's notes. Only a `complete` run shows anything about the manifest's entries."""
    selection, settings = context.selection, context.settings
    is_taken = scope.takes_device or selection.from_suite_option or settings.default_device or settings.for_cuda
    return Notes(
        passing=tuple(map(format_entry, tally.passing_entries(scope.roots) if complete else ())),
        unmatched=tuple(map(format_entry, tally.unmatched_entries(scope.roots, scope.unread) if complete else ())),
        borrowed=tuple(_borrowed(context, tally)),
        skipped_files=tuple(f"{file}  {reason}".strip() for file, reason in tally.skipped_files.items()),
        device_unused=bool(selection.accelerated and tally.tests and not is_taken),
        counts=tuple(summary_counts(context.config).items()),
    )


def _borrowed(context: Context, tally: Tally) -> Iterator[str]:
    for environment in tally.environments:
        view = context.expectations.view(environment)
        if not view.strict and context.expectations.manifest.entries and not context.settings.update:
            lender = f"borrows '{view.lender}'" if view.lender else "reads the entries"
            yield f"No @env line names '{environment}', so it {lender} as with --mps-strict=off."
