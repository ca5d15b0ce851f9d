# Adds new releases of torch to catalogue/, tests what has no evidence yet, commits that, and deploys the site.
# Set Pages' source to "GitHub Actions", and let the workflow push to the default branch.
name: catalogue

on:
  schedule:
    - cron: "7 4 * * 5"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: catalogue

jobs:
  # Evidence counts only beside its lock, so every shard gets the same locks.
  lock:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Add and lock the new releases
        run: |
          make .venv/run.stamp
          .venv/bin/python -m tools.catalogue releases
          .venv/bin/knowngood render -f catalogue/matrix.toml
      - uses: actions/upload-artifact@v4
        with:
          name: locked
          path: catalogue

  shard:
    needs: lock
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: locked
          path: catalogue
      # A folder takes OpenCV's system libraries from the host.
      - run: sudo apt-get update && sudo apt-get install --yes libgl1 libglib2.0-0
      - name: Test what is new
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: make catalogue ARGS="--shard $SHARD"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: catalogue/results

  # A failed cell is a finding, and is published. A shard that met a fault of its runner fails, and stops this.
  publish:
    needs: shard
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: locked
          path: catalogue
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge the results, and write the site
        run: |
          make .venv/dev.stamp
          .venv/bin/knowngood merge -f catalogue/matrix.toml "$RUNNER_TEMP"/shards/*
          .venv/bin/python -m tools.catalogue summary
          make catalogue-site
          .venv/bin/pytest -q -m 'not slow' tests/test_catalogue.py
      - name: Commit the evidence
        run: |
          git add catalogue builder/knowngood/publish/assets/catalogue.json.gz
          git diff --cached --quiet && exit 0
          git -c 'user.name=github-actions[bot]' \
            -c 'user.email=41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Add new evidence to the catalogue"
          git push
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site

  pages:
    needs: publish
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
