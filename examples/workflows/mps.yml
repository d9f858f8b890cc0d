# Copy to .github/workflows/mps.yml, replace OWNER, and adapt the two "Install" steps to your project.
# It uses GitHub's Macs. Before you add your own, read "Your own Mac" in pytest-mps's docs/ci.md: a pull request
# brings its own copy of this file, so nothing written here can keep a fork's code off a self-hosted runner.
name: MPS

on:
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: mps-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # A hosted runner has 7 GB. Drop the limit on a larger machine.
  PYTEST_ARGS: --device=mps --mps-max-memory=2.8GB
  # torch 2.15 sees no MPS on a hosted runner, and whether 2.16 works there is not known. Your own Mac needs no pin.
  TORCH: torch<2.15

jobs:
  check:
    if: github.event_name == 'pull_request'
    # Of the hosted images only macos-15 runs MPS reliably.
    runs-on: macos-15
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        if: runner.environment == 'github-hosted'
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/python" -m pip install "$TORCH" --editable .
      - uses: OWNER/pytest-mps@main
        with:
          mode: check
          # The weekly run rechecks the known crashes.
          known: skip
          pytest-args: ${{ env.PYTEST_ARGS }}

  shard:
    if: github.event_name != 'pull_request'
    runs-on: macos-15
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        if: runner.environment == 'github-hosted'
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/python" -m pip install "$TORCH" --editable .
      - uses: OWNER/pytest-mps@main
        with:
          mode: shard
          shard: ${{ matrix.shard }}/3
          name: ${{ matrix.shard }}
          pytest-args: ${{ env.PYTEST_ARGS }}

  merge:
    needs: shard
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
      issues: write
      pull-requests: write
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.12"
      - uses: OWNER/pytest-mps@main
        with:
          mode: merge
