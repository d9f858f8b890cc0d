name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.10", envs: pytest8 }
          - { os: ubuntu-latest, python: "3.13", envs: "pytest,lint,types" }
          - { os: ubuntu-latest, python: "3.10", envs: torch24 }
          - { os: ubuntu-latest, python: "3.12", envs: torch29 }
          - { os: ubuntu-latest, python: "3.12", envs: torch216 }
          - { os: macos-15, python: "3.12", envs: pytest }
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install tox
      - run: tox -e "$ENVS"
        env:
          ENVS: ${{ matrix.envs }}
