#!/usr/bin/env bash
# A strict run. If it fails, offer the manifest patch that would make it green, for a contributor with no Mac.
set -euo pipefail
out="$RUNNER_TEMP/pytest-mps"
eval "set -- $PYTEST_ARGS"

run() {
    # pytest may fail before it loads our plugin, which would leave the file of an earlier step.
    rm -f "$out/results.jsonl"
    status=0
    python -m pytest "$@" --mps-manifest="$MANIFEST" \
        --mps-results="$out/results.jsonl" --mps-report="$out/report.html" || status=$?
}

# Confirming runs the known crashes too, so it waits until there is something to confirm.
if [ "$KNOWN" != run ]; then
    run "$@" --mps-known="$KNOWN"
    [ "$status" -eq 1 ] || exit "$status"
    echo "The run has failed. Running it again with the known crashes, to work out the manifest patch."
    cp "$out/report.html" "$out/first-report.html" || true
    GITHUB_STEP_SUMMARY='' run "$@" --mps-confirm
    [ "$status" -ne 0 ] || echo "That run was green, so a test is flaky. The first run's failure stands."
    [ "$status" -eq 1 ] || exit 1
else
    run "$@" --mps-confirm
    [ "$status" -eq 1 ] || exit "$status"
fi

verdict="This patch makes the run green."
python -m pytest_mps merge --manifest "$MANIFEST" "$out/results.jsonl" ||
    verdict="This patch records what it can. The log says what else keeps the run red."
[ -f "$MANIFEST" ] || exit 1
# A test with a new name of its own leaves its old entry behind.
python -m pytest_mps prune --manifest "$MANIFEST" -- "$@" || echo "Nothing was pruned."
git add --intent-to-add -- "$MANIFEST"
git diff --no-color -- "$MANIFEST" >"$out/manifest.patch"

if [ -s "$out/manifest.patch" ]; then
    {
        echo
        echo "## Manifest patch"
        echo
        echo "$verdict If these outcomes are what you intend, apply it with \`git apply manifest.patch\`."
        echo "It is whole in this run's \`mps-check\` artifact; below are its first 300 lines."
        echo
        # An indented block, unlike a fenced one, cannot be ended by anything in a test id.
        sed -n '1,300s/^/    /p' "$out/manifest.patch" | cut -c 1-1000
    } >>"$GITHUB_STEP_SUMMARY"
fi
exit 1
