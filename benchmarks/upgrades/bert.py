"""transformers 4.31 took position_ids out of BERT's state_dict, so an older one no longer loads."""

import os

import torch
from transformers import BertConfig, BertModel

sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
model = BertModel(BertConfig(vocab_size=50, **sizes))
torch.save(model.state_dict(), f"{os.environ['KNOWNGOOD_OUT']}/bert.pt")
if "KNOWNGOOD_BASELINE" in os.environ:
    model.load_state_dict(torch.load(f"{os.environ['KNOWNGOOD_BASELINE']}/bert.pt"))
