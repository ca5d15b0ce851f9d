# Tests a matrix in shards on hosted runners. On a pull request, it writes what changed to the summary, and fails
# on a regression. On main, it pushes the images that pass, and publishes the table to GitHub Pages.
#
# Copy this to .github/workflows/knowngood.yml, and commit matrix.toml and a requirements-ci.txt that pins
# knowngood. Set Pages' source to "GitHub Actions", or delete the last job.
name: knowngood

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1,4" # GitHub drops a cache that has not been used for a week.
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: knowngood-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # Evidence counts only beside the recipe that it is about, so every job gets the same recipes.
  render:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      # The state is main's recipes, results and table. With it, only what has changed is locked and tested.
      - uses: actions/cache/restore@v4
        with:
          path: ~/knowngood-state
          key: knowngood-state-${{ github.event.pull_request.base.sha || github.sha }}-
          restore-keys: knowngood-state-
      - name: Lock the cells
        run: |
          mkdir -p ~/knowngood-state/project
          cp -r ~/knowngood-state/project/. .
          git checkout -- . # A committed lock wins over a cached one.
          knowngood render --only '*' # --only takes in the cells that set needs_gpu.
          mkdir -p results
          cp -r dockerfiles results ~/knowngood-state/project
      - uses: actions/upload-artifact@v4
        with:
          name: state
          path: ~/knowngood-state
          include-hidden-files: true
          overwrite: true

  shard:
    needs: render
    # Hosted runners have no GPU, so CUDA cells end as cpu-only. Name runners of your own for more.
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      - uses: actions/download-artifact@v5
        with:
          name: state
          path: ~/knowngood-state
      # Downloads, compiled wheels, and the checks' models.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/knowngood
            ~/.cache/huggingface/hub
          key: knowngood-shard-${{ matrix.shard }}-${{ hashFiles('matrix.toml', 'requirements-ci.txt') }}
          restore-keys: knowngood-shard-${{ matrix.shard }}-
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Build and test
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # The runner is gone after this job, so what passes on main is pushed now. --drop spares its small disk,
        # and --host makes all runners one host, whose earlier results count.
        run: |
          cp -r ~/knowngood-state/project/. .
          options=(--shard "$SHARD" --host github --drop)
          if [ "$GITHUB_EVENT_NAME" != pull_request ]; then
            options+=(--registry "ghcr.io/${GITHUB_REPOSITORY,,}")
          fi
          knowngood run "${options[@]}"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results
          overwrite: true

  report:
    needs: [render, shard]
    # A shard that met a host's error exits 3. The table shows that, beside all that did finish.
    if: ${{ !cancelled() && needs.render.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      - uses: actions/download-artifact@v5
        with:
          name: state
          path: ~/knowngood-state
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: ~/shards
          merge-multiple: true
      - name: Merge the results
        run: |
          cp -r ~/knowngood-state/project/. .
          knowngood merge ~/shards
      - name: Compare with main
        if: github.event_name == 'pull_request'
        env:
          SHARDS: ${{ needs.shard.result }}
        run: |
          exec >> "$GITHUB_STEP_SUMMARY"
          status=0
          printf '## Changes since main\n\n'
          if [ -e ~/knowngood-state/table.json ]; then
            knowngood table --since ~/knowngood-state/table.json --format markdown || status=$?
          else
            echo "No table of main is in the cache, so every failed cell counts as a regression."
            knowngood table --format json | python -c 'import json, sys; sys.exit(any(
              cell["status"] in ("failed", "flaky") for cell in json.load(sys.stdin)["cells"]))' || status=1
          fi
          printf '\n## All cells\n\n'
          knowngood table --format markdown
          # A shard that did not finish leaves cells untested, which the comparison alone would let pass.
          if [ "$status" = 0 ] && [ "$SHARDS" != success ]; then status=3; fi
          exit "$status"
      - name: Write the site, and the state for pull requests
        if: github.event_name != 'pull_request'
        run: |
          knowngood table --format markdown >> "$GITHUB_STEP_SUMMARY"
          knowngood table --format json > ~/knowngood-state/table.json
          cp -r results ~/knowngood-state/project
          knowngood publish --out site
      - uses: actions/cache/save@v4
        if: github.event_name != 'pull_request'
        with:
          path: ~/knowngood-state
          key: knowngood-state-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-pages-artifact@v4
        if: github.event_name != 'pull_request'
        with:
          path: site

  pages:
    needs: report
    if: ${{ !cancelled() && needs.report.result == 'success' && github.event_name != 'pull_request' }}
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
