# Copy to .github/workflows/, replace OWNER, and adapt the line that installs your project and what its tests need.
name: MPS audit
on:
  pull_request:
  # Pull requests can use the emulator that a run on the main branch has cached.
  push: { branches: [main] }
permissions: { contents: read }
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with: { persist-credentials: false }
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with: { python-version: "3.12" }
      # The same torch as in mps.yml.
      - run: pip install pytest "torch<2.15" --editable .
      - uses: OWNER/pytest-mps@main
        with:
          mode: audit
          # Add the paths and options of your CPU job.
          pytest-args: --device=mps
