name: pytest-mps
description: Run a PyTorch suite on Apple Silicon and keep its list of known failures current.

inputs:
  mode:
    description: >-
      "check" is a strict run that offers a manifest patch when it fails. "shard" runs one share of the suite and
      uploads its results. "merge" joins the shards into a pull request and a tracking issue. "audit" runs on Linux,
      and marks the lines that will break on a Mac.
    default: check
  pytest-args:
    description: Arguments for pytest, quoted as in a shell.
    default: --device=mps
  manifest:
    description: The manifest's path from the repository's root.
    default: mps-known-failures.txt
  known:
    description: For "check", "skip" leaves known crashes unrun unless the run fails. The shards always run them.
    default: run
  shard:
    description: For "shard", which share to run, as I/N.
    default: 1/1
  name:
    description: Tells this job's artifact from those of the other jobs in a matrix.
    default: default
  token:
    description: For "merge", a token that may push a branch and write pull requests and issues.
    default: ${{ github.token }}

runs:
  using: composite
  # Inputs reach the scripts as variables, so that none is ever read as shell code by accident.
  steps:
    - name: Install pytest-mps
      shell: bash
      env:
        MODE: ${{ inputs.mode }}
      run: |
        case "$MODE" in
          check | shard | merge | audit) ;;
          *) echo "mode must be check, shard, merge or audit" >&2; exit 1 ;;
        esac
        python -c 'import pytest_mps' 2>/dev/null || python -m pip install "$GITHUB_ACTION_PATH"
        # A self-hosted runner may have another step's files here.
        rm -rf "$RUNNER_TEMP/pytest-mps"
        mkdir "$RUNNER_TEMP/pytest-mps"

    - name: Run the suite
      if: inputs.mode == 'check'
      shell: bash
      env:
        MANIFEST: ${{ inputs.manifest }}
        PYTEST_ARGS: ${{ inputs.pytest-args }}
        KNOWN: ${{ inputs.known }}
      run: bash "$GITHUB_ACTION_PATH/action/check.sh"

    - name: Upload the patch and the report
      if: failure() && inputs.mode == 'check'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: mps-check-${{ inputs.name }}
        path: ${{ runner.temp }}/pytest-mps

    - name: Find the emulated device's place in the cache
      id: shim
      if: inputs.mode == 'audit'
      shell: bash
      env:
        LOCATE: from pytest_mps.emulation.build import locate; f = locate().folder; print(f"path={f}\nkey={f.name}")
      run: |
        python -c 'import yaml' 2>/dev/null || python -m pip install pyyaml
        python -c "$LOCATE" >>"$GITHUB_OUTPUT"

    # An audit that finds a line fails, and actions/cache would then save nothing.
    - name: Restore the emulated device
      id: restored
      if: inputs.mode == 'audit'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.shim.outputs.path }}
        key: pytest-mps-${{ runner.arch }}-${{ steps.shim.outputs.key }}

    - name: Audit the suite
      if: inputs.mode == 'audit'
      shell: bash
      env:
        PYTEST_ARGS: ${{ inputs.pytest-args }}
      run: |
        eval "set -- $PYTEST_ARGS"
        python -m pytest --mps-audit --mps-report="$RUNNER_TEMP/pytest-mps/audit.html" "$@"

    - name: Save the emulated device
      if: always() && inputs.mode == 'audit' && steps.restored.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.shim.outputs.path }}
        key: pytest-mps-${{ runner.arch }}-${{ steps.shim.outputs.key }}

    - name: Upload the audit's report
      if: always() && inputs.mode == 'audit'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: mps-audit-${{ inputs.name }}
        path: ${{ runner.temp }}/pytest-mps
        overwrite: true

    - name: Run one shard
      if: inputs.mode == 'shard'
      shell: bash
      env:
        MANIFEST: ${{ inputs.manifest }}
        PYTEST_ARGS: ${{ inputs.pytest-args }}
        SHARD: ${{ inputs.shard }}
      run: bash "$GITHUB_ACTION_PATH/action/shard.sh"

    - name: Upload the shard's results
      if: always() && inputs.mode == 'shard'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: mps-shard-${{ inputs.name }}
        path: ${{ runner.temp }}/pytest-mps
        overwrite: true

    - name: Download every shard's results
      if: inputs.mode == 'merge'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: mps-shard-*
        path: ${{ runner.temp }}/pytest-mps/shards

    - name: Merge, then refresh the pull request and the issue
      if: inputs.mode == 'merge'
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        MANIFEST: ${{ inputs.manifest }}
      run: bash "$GITHUB_ACTION_PATH/action/merge.sh"

    - name: Upload the report
      if: always() && inputs.mode == 'merge'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: mps-report
        path: ${{ runner.temp }}/pytest-mps/report.html
        overwrite: true
