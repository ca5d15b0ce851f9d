"""The parts of mmcv that lean on other packages: OpenCV for images, and yapf for configs."""

import importlib
import runpy

from knowngood_smoke.context import Run
from knowngood_smoke.references import images
from knowngood_smoke.registry import check


@check("mmcv-image-io", needs=["mmcv"])
def image_io(run: Run) -> None:
    import mmcv

    bgr = [[pixel[::-1] for pixel in row] for row in images.PIXELS]
    (run.folder / "given.png").write_bytes(images.png())
    picture = mmcv.imread(str(run.folder / "given.png"))
    run.close("imread", run.put(picture.tolist()), bgr)
    for name, tolerance in (("written.png", 0.0), ("written.jpg", images.JPEG_TOLERANCE)):
        mmcv.imwrite(picture, str(run.folder / name))
        run.close(name, run.put(mmcv.imread(str(run.folder / name)).tolist()), bgr, tolerance)
    halved = mmcv.imresize(picture, (images.WIDTH // 2, images.HEIGHT // 2), interpolation="nearest")
    run.close("imresize", run.put(halved.tolist()), [row[::2] for row in bgr[::2]])


@check("mmcv-config", needs=["mmcv>=0.6"])
def config_dump(run: Run) -> None:
    library = importlib.import_module("mmengine" if run.has("mmcv>=2") else "mmcv")
    (run.folder / "parent.py").write_text(
        "model = dict(type='Net', depth=18, strides=[8, 16])\nrate = 0.02\n"
    )
    (run.folder / "child.py").write_text("_base_ = './parent.py'\nmodel = dict(depth=50)\n")
    library.Config.fromfile(str(run.folder / "child.py")).dump(str(run.folder / "dumped.py"))
    dumped = runpy.run_path(str(run.folder / "dumped.py"))
    run.equal(
        "the dumped config",
        {name: dumped.get(name) for name in ("model", "rate")},
        {"model": {"type": "Net", "depth": 50, "strides": [8, 16]}, "rate": 0.02},
    )
