# Everything that a change must pass. The release workflow calls it too.
name: ci

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - name: Cache the control plane, Chainsaw and the linters
        uses: actions/cache@v4
        with:
          path: ~/.cache/usher
          key: programs-${{ runner.arch }}-${{ hashFiles('scripts/*.sh', 'Makefile') }}
      - name: Cache the corpus
        uses: actions/cache@v4
        with:
          path: corpus
          key: corpus-${{ hashFiles('tests/corpus/*', 'scripts/corpus.sh') }}
      - run: make corpus
      - name: Allow the user namespace that cuts the Chainsaw tests off the network
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: make test-long CI=true
      - run: make conformance-sample CI=true
