#!/usr/bin/env bash
# Joins the shards, then keeps one tracking issue and one pull request current.
set -euo pipefail
out="$RUNNER_TEMP/pytest-mps"
branch=pytest-mps/known-failures
label=mps-tracking

results=()
while IFS= read -r file; do results+=("$file"); done < <(find "$out/shards" -name results.jsonl | sort)
if [ "${#results[@]}" -eq 0 ]; then
    echo "No shard left a result file. See the shards' logs." >&2
    exit 1
fi

python -m pytest_mps report "${results[@]}" -o "$out/report.html"
python -m pytest_mps report "${results[@]}" -o "$out/report.md"

# In a matrix a test may exist in one environment only, so prune only where all of them agree.
pruned=$(find "$out/shards" -name pruned.txt -exec cksum {} + | cut -d ' ' -f 1,2 | sort -u | wc -l)
if [ "$pruned" -eq 1 ]; then
    find "$out/shards" -name pruned.txt -exec cp {} "$MANIFEST" \;
fi

# Exit 1 leaves something unrecorded or a shard unfinished, which must not hold the rest back. More than that is a refusal.
status=0
python -m pytest_mps merge --manifest "$MANIFEST" "${results[@]}" || status=$?
[ "$status" -le 1 ] || exit "$status"

gh label create "$label" --force --description "Kept current by pytest-mps"
issue=$(gh issue list --label "$label" --state open --limit 1 --json number --jq '.[].number')
if [ -n "$issue" ]; then
    gh issue edit "$issue" --body-file "$out/report.md"
else
    gh issue create --title "Tests on Apple Silicon" --label "$label" --body-file "$out/report.md"
fi

request=$(gh pr list --head "$branch" --state open --json number,isCrossRepository \
    --jq 'map(select(.isCrossRepository | not)) | .[:1][].number')
if [ -n "$(git status --porcelain -- "$MANIFEST")" ]; then
    git add -- "$MANIFEST"
    git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
        commit --quiet --message "Update the known MPS failures"
    # With the action's token and not the checkout's, since who pushes decides whether checks start.
    git -c "http.${GITHUB_SERVER_URL:-https://github.com}/.extraheader=" \
        -c credential.helper= -c 'credential.helper=!gh auth git-credential' \
        push --force origin "HEAD:refs/heads/$branch"
    if [ -n "$request" ]; then
        gh pr edit "$request" --body-file "$out/report.md"
    else
        gh pr create --head "$branch" --base "$GITHUB_REF_NAME" --title "Update the known MPS failures" \
            --body-file "$out/report.md"
    fi
elif [ -n "$request" ] && [ "$status" -eq 0 ]; then
    gh pr close "$request" --comment "The manifest is current again."
elif [ -n "$request" ]; then
    # Its changes may be those of a shard that did not finish this time.
    gh pr edit "$request" --body-file "$out/report.md"
fi
exit "$status"
