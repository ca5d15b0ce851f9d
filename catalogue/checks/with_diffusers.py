"""A small UNet from diffusers learns the noise of one batch, and its pipeline saves, loads and samples."""

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=8,
    block_out_channels=(32, 32),
    layers_per_block=1,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
)
scheduler, optimizer = DDPMScheduler(), torch.optim.Adam(unet.parameters(), lr=1e-3)
noise, times = torch.randn(2, 3, 8, 8), torch.tensor([500, 900])
noisy = scheduler.add_noise(torch.zeros_like(noise), noise, times)
losses = []
for _ in range(20):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(unet(noisy, times).sample, noise)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] / 2, f"the loss went from {losses[0]:.3f} to {losses[-1]:.3f}"

pipeline = DDPMPipeline(unet.eval(), scheduler)
pipeline.save_pretrained("saved")
before, after = (
    each(num_inference_steps=2, generator=torch.Generator().manual_seed(0), output_type="np").images
    for each in (pipeline, DDPMPipeline.from_pretrained("saved"))
)
assert abs(before - after).max() < 1e-5, "the loaded pipeline draws another image"
