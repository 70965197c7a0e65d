name: Check

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # `--against` reads the table files of the branch that is deployed.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: ./dev check --against "origin/${GITHUB_BASE_REF:-main}"
      - run: ./dev test
