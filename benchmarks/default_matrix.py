"""`make matrix` in a fresh clone, from empty caches and then with nothing changed."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from builds import knowngood
from cpu_profile import profiled
from disk import engine_bytes, folder_bytes, layer_bytes
from empty import require_empty_build_cache, storage_driver
from figures import Figures

from knowngood.backends.docker import space, storage
from knowngood.backends.docker.client import connect
from knowngood.core.files import cache_dir
from knowngood.evidence import store
from knowngood.matrix.plan import load_plan

ROOT = Path(__file__).parents[1]


def measure() -> Figures:
    require_empty_build_cache()
    client = connect()
    before = engine_bytes(client)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)

        def make(output: int | None) -> float:
            start = time.monotonic()
            # Without ARGS=, it would inherit those of `make bench`.
            subprocess.run(["make", "--silent", "-C", folder, "matrix", "ARGS="], stdout=output, check=True)
            return time.monotonic() - start

        with profiled("matrix_cpu") as profile:
            cold = make(None)
        on_engine = engine_bytes(client) - before
        images = {r.cell: r.image.tag for r in store.load(Path(folder, "results")) if r.image}
        cells = [cell for cell in load_plan(Path(folder, "matrix.toml")).cells if cell.id in images]
        figures = {
            "matrix_cold": {"ours": cold, "driver": storage_driver()},
            "matrix_disk": on_engine + folder_bytes(cache_dir(), Path(folder)),
            "matrix_engine_disk": on_engine,
            "matrix_layers": layer_bytes(client, images.values()),
            "matrix_estimate": space.needed(cells, False, storage.is_containerd(client)),
            "matrix_rerun": statistics.median(make(subprocess.DEVNULL) for _ in range(5)),
        }
        # The images outlive the clone, and so should their evidence.
        knowngood("merge", "-f", str(ROOT / "matrix.toml"), f"{folder}/results")
    return figures | profile
