#!/usr/bin/env bash
# One share of the scheduled run. Failed tests are news for the merge, not a failure of this job.
set -euo pipefail
out="$RUNNER_TEMP/pytest-mps"
eval "set -- $PYTEST_ARGS"

# pytest may fail before it loads our plugin, which would leave the file of an earlier step.
rm -f "$out/results.jsonl"
status=0
python -m pytest "$@" --mps-manifest="$MANIFEST" --mps-confirm --mps-shard="$SHARD" \
    --mps-results="$out/results.jsonl" || status=$?

# Pruning imports the suite, which the merge job must not do: it holds a token that can write.
if [ "${SHARD%%/*}" = 1 ] && [ -f "$MANIFEST" ]; then
    python -m pytest_mps prune --manifest "$MANIFEST" -- "$@" && cp "$MANIFEST" "$out/pruned.txt"
fi
[ "$status" -le 1 ] || exit "$status"
