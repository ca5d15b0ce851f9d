# Builds and tests what takes too long for a pull request. Hosted runners have no GPU.
name: weekly matrices

on:
  schedule:
    - cron: "41 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        file: [matrix.toml, .ci/packages.toml, .ci/frameworks/matrix.toml]
        shard: [1, 2, 3]
        exclude:
          - { file: .ci/frameworks/matrix.toml, shard: 3 } # It has two cells.
    env:
      FILE: ${{ matrix.file }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # --drop spares the runner's small disk.
      - run: make matrix ARGS="--file $FILE --shard ${{ matrix.shard }}/3 --drop --require-level cpu"
      - name: Show the table
        if: ${{ !cancelled() }}
        run: .venv/bin/knowngood table --file "$FILE" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ failure() }}
        with:
          name: results-${{ strategy.job-index }}
          path: |
            results
            .ci/**/results
          include-hidden-files: true
