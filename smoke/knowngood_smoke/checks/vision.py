"""torchvision's compiled operators and image decoders."""

import io

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch
from knowngood_smoke.references import boxes, dense, images
from knowngood_smoke.registry import check


@check("torchvision-nms", needs=["torchvision>=0.3"])
def nms(run: Run) -> None:
    from torchvision import ops

    crowd, scores, kept = boxes.suppression_case(run.random, rotated=False)
    got = ops.nms(run.put([boxes.extent(box) for box in crowd]), run.put(scores), boxes.THRESHOLD)
    if not run.has("torchvision>=0.5"):  # Their order was not yet the same on every device.
        got, kept = got.sort()[0], sorted(kept)
    run.close("indices kept by nms", got, kept)


@check("torchvision-roi-align", needs=["torchvision>=0.3"])
def roi_align(run: Run) -> None:
    from torchvision import ops

    rois = run.put([[roi[0], *boxes.extent(roi[1:])] for roi in boxes.ROIS])
    run.compare(
        "roi_align",
        lambda x: ops.roi_align(x, rois, (3, 3), 1.0, 2),
        lambda x: dense.roi_align(x, boxes.ROIS, 3, shift=0.0),
        run.uniform(2, 3, 12, 14),
    )


@check("torchvision-deform-conv", needs=["torchvision>=0.5"])
def deform_conv(run: Run) -> None:
    from torchvision import ops

    inputs = run.uniform(2, 3, 7, 8), run.uniform(2, 18, 5, 6), run.uniform(4, 3, 3, 3)
    run.compare("deform_conv2d", ops.deform_conv2d, dense.deform_conv2d, *inputs)


@check("torchvision-image", needs=["torchvision"])
def image_decoding(run: Run) -> None:
    import torchvision
    from PIL import Image

    expected = torch.tensor(images.PIXELS).permute(2, 0, 1)
    jpeg = io.BytesIO()
    Image.open(io.BytesIO(images.png())).save(jpeg, "JPEG", quality=95)
    for kind, data, tolerance in (
        ("PNG", images.png(), 1e-4),
        ("JPEG", jpeg.getvalue(), images.JPEG_TOLERANCE),
    ):
        tensor = torchvision.transforms.ToTensor()(Image.open(io.BytesIO(data)))
        run.close(f"a {kind} through Pillow", run.put(tensor * 255), expected, tolerance)
        if run.has("torchvision>=0.9") and hasattr(torchvision.io, "decode_image"):
            tensor = torchvision.io.decode_image(torch.tensor(list(data), dtype=torch.uint8))
            run.close(f"a {kind} through decode_image", run.put(tensor), expected, tolerance)
