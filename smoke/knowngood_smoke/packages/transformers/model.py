"""A tiny GPT-2 with random weights takes a training step. Nothing is downloaded."""

import math
from typing import Dict

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.references import dense
from knowngood_smoke.references.attention import attend
from knowngood_smoke.registry import check

_WORDS, _LENGTH, _WIDTH, _HEADS = 23, 12, 16, 2
_RATE = 0.5


@check("transformers-model", needs=["transformers"], levels=EACH_DEVICE, timeout=180)
def model_step(run: Run) -> None:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": _WORDS, "n_positions": _LENGTH, "n_embd": _WIDTH, "n_head": _HEADS, "n_layer": 1}
    no_dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **no_dropout)).to(run.device)
    parameters = dict(model.transformer.named_parameters())
    exact = {name: run.uniform(*each.shape).requires_grad_() for name, each in parameters.items()}
    for name, parameter in parameters.items():
        parameter.data.copy_(exact[name].detach())
    words = torch.tensor([[run.random.randrange(_WORDS) for _ in range(_LENGTH)] for _ in range(2)])

    expected = _logits(exact, words)
    following = (words[:, 1:, None] == torch.arange(_WORDS)).double()
    expected_loss = (expected[:, :-1].exp().sum(2).log() - (expected[:, :-1] * following).sum(2)).mean()
    expected_loss.backward()

    loss, logits = model.train()(words.to(run.device), labels=words.to(run.device))[:2]
    run.close("GPT-2's logits", logits, expected.detach(), 5e-4)
    run.close("GPT-2's loss", loss, expected_loss.detach())
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=_RATE).step()
    for name, parameter in parameters.items():
        run.close(f"the gradient of {name}", parameter.grad, exact[name].grad, 1e-3)
        run.close(f"{name} after a step", parameter, (exact[name] - _RATE * exact[name].grad).detach(), 1e-3)


def _logits(weights: Dict[str, Tensor], words: Tensor) -> Tensor:
    """GPT-2 with one block."""

    def linear(name: str, x: Tensor) -> Tensor:
        return dense.matmul(x, weights[f"h.0.{name}.weight"]) + weights[f"h.0.{name}.bias"]

    def norm(name: str, x: Tensor) -> Tensor:
        x = x - x.mean(2, keepdim=True)
        x = x / (x.pow(2).mean(2, keepdim=True) + 1e-5).sqrt()
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][words] + weights["wpe.weight"]
    packed = linear("attn.c_attn", norm("h.0.ln_1", x)).reshape(len(words), _LENGTH, 3, _HEADS, -1)
    query, key, value = packed.unbind(2)
    x = x + linear("attn.c_proj", attend(query, key, value, causal=True).reshape(x.shape))
    hidden = linear("mlp.c_fc", norm("h.0.ln_2", x))
    gelu = hidden / 2 * (1 + (math.sqrt(2 / math.pi) * (hidden + 0.044715 * hidden**3)).tanh())
    return dense.matmul(norm("ln_f", x + linear("mlp.c_proj", gelu)), weights["wte.weight"].t())
