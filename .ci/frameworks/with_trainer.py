"""Trains with Hugging Face's Trainer, two batches to a step, and prints each step's loss."""

import torch
import transformers


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)
        self.losses = []

    def forward(self, x):
        loss = (self.linear(x) - 1).pow(2).mean()
        self.losses.append(loss.item())
        return {"loss": loss}


class Printer(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        print("loss", (model.losses.pop() + model.losses.pop()) / 2)


model = Model()
on_cpu = "use_cpu" if hasattr(transformers.TrainingArguments, "use_cpu") else "no_cuda"
arguments = transformers.TrainingArguments(
    "out",
    max_steps=10**6,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    save_steps=2,
    disable_tqdm=True,
    report_to=[],
    **{on_cpu: True},
)
data = [{"x": row} for row in torch.randn(48, 4)]
transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Printer()]).train()
