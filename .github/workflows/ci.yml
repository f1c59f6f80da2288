name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # The CPU build of torch is a tenth of the size of PyPI's.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  tests:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.15
            3.14
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended lmodern poppler-utils
      - run: bash .ci/run
      - run: .venv/bin/tox -e dgl

  speed:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: git branch --force main origin/main
      - run: pip install asv virtualenv && asv machine --yes
      # Shared runners are noisy, so only a large change fails.
      - run: asv continuous --factor 1.5 --split "$BASE" HEAD
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
