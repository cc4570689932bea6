name: test

on:
  push:
    branches: [main]
  pull_request:
  # Advisories and new kernels appear without any commit.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo test --locked

  advisories:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask deny --advisories

  full:
    needs: quick
    runs-on: ubuntu-24.04
    container:
      image: rust:1.95-bookworm
      # The lab makes namespaces and cgroups, and the daemon loads probes.
      options: --privileged --pid=host --cgroupns=host
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run ${{ github.event_name == 'schedule' && '--kernels' || '' }}
