# Tests a matrix in shards on hosted runners, and publishes the table to GitHub Pages.
#
# Copy this to .github/workflows/knowngood.yml, and set Pages' source to "GitHub Actions". Commit
# matrix.toml, and a requirements-ci.txt that pins knowngood.
name: knowngood

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: knowngood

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
      - run: knowngood render --only '*' # --only takes in the cells that set needs_gpu.
      - uses: actions/upload-artifact@v4
        with:
          name: dockerfiles
          path: dockerfiles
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
          name: dockerfiles
          path: dockerfiles
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Build and test
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # The runner is gone after this job, so what passes is pushed now. --drop spares its small disk.
        run: knowngood run --shard "$SHARD" --drop --registry "ghcr.io/${GITHUB_REPOSITORY,,}"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results
          overwrite: true

  publish:
    needs: [render, shard]
    # A shard that met a host's error exits 3. The table shows that, beside all that did finish.
    if: ${{ !cancelled() && needs.render.result == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-ci.txt
      - uses: actions/download-artifact@v5
        with:
          name: dockerfiles
          path: dockerfiles
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - name: Merge the results
        run: |
          knowngood merge shards
          knowngood table --format markdown >> "$GITHUB_STEP_SUMMARY"
          knowngood publish --out site
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - id: pages
        uses: actions/deploy-pages@v4
