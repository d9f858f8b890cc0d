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
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install tox
      - run: tox -e "$ENVS"
        env:
          ENVS: ${{ matrix.envs }}
