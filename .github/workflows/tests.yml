name: tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint quick

  all:
    needs: quick
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests use Debian's packages, and start engines, network namespaces and Slurm as root.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
      # An engine cannot keep its layers on the container's own overlay file system.
      volumes:
        - /mnt/docker:/var/lib/docker
        - /mnt/cache:/cache
        - /mnt/tmp:/tmp
    env:
      KNOWNGOOD_CACHE_DIR: /cache
    steps:
      - uses: actions/checkout@v5
      - name: Start Docker
        run: |
          chmod 1777 /tmp
          git config --system --add safe.directory '*'
          apt-get update -qq
          apt-get install -qq --no-install-recommends docker.io
          # The runner's own socket is mounted at the usual path, and its engine cannot see these files.
          echo DOCKER_HOST=unix:///run/inner-docker.sock >> "$GITHUB_ENV"
          export DOCKER_HOST=unix:///run/inner-docker.sock
          dockerd --host "$DOCKER_HOST" > /var/log/dockerd.log 2>&1 &
          timeout 60 sh -c 'until docker info; do sleep 1; done'
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: test-report
          path: test-report.xml
