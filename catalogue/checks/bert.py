"""transformers 4.31 took position_ids out of BERT's state_dict, so an older one no longer loads."""

import os

import torch
from transformers import BertConfig, BertModel

out = os.environ["KNOWNGOOD_OUT"]
sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
model = BertModel(BertConfig(vocab_size=50, **sizes))
print("position_ids", int("embeddings.position_ids" in model.state_dict()))
torch.save(model.state_dict(), f"{out}/bert.pt")
# In a comparison, it is the other cell's checkpoint.
model.load_state_dict(torch.load(f"{os.environ.get('KNOWNGOOD_BASELINE', out)}/bert.pt"))
