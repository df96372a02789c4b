name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  pinned:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the released lessons are read from the history
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  newest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the released lessons are read from the history
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --use-pep517 --editable ".[dev]"
      # Strict here too: a library that rewords an error leaves a lesson's output out of date.
      - run: python -m pytest --nbval
