"""A ResNet and a vision transformer from timm each learn four images."""

import timm
import torch

torch.manual_seed(0)
images, labels = torch.randn(4, 3, 32, 32), torch.arange(4)
for name, options in (("resnet18", {}), ("vit_tiny_patch16_224", {"img_size": 32, "depth": 2})):
    model = timm.create_model(name, num_classes=4, **options)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    assert model(images).argmax(1).tolist() == labels.tolist(), f"{name} has not learned its four images"
