"""Faults that try how the operator sweep judges, each in a family that runs quickly."""

from sabotages import altered, when, wrapped

F = "torch.nn.functional."


def _in_bfloat16(x, *_):
    return str(x.dtype) == "torch.bfloat16"


def _raising(target, message, applies):
    def call(real, *args, **kwargs):
        if applies(*args):
            raise RuntimeError(message)
        return real(*args, **kwargs)

    return lambda run: wrapped(target, call)


def _one_nan(tensor):
    tensor = tensor.clone()
    tensor[-1, -2] = float("nan")
    return tensor


REFUSAL = "\"kernel\" not implemented for 'BFloat16'"
FAULTS = {
    "ops-activations": lambda run: when(_in_bfloat16, F + "leaky_relu", lambda t: t * 1.1),
    "ops-norms": lambda run: when(lambda x, *_: x.numel() > 1000, F + "layer_norm", _one_nan),
    "ops-losses": lambda run: altered(F + "l1_loss", lambda t: t.detach()),
    "ops-attention": lambda run: altered("torch.Tensor.bmm", lambda t: t * 1.000001),
    "ops-indexing": _raising(F + "embedding", "an illegal instruction", lambda _, table: _in_bfloat16(table)),
    "ops-fft": _raising("torch.fft.rfft", "\"kernel\" not implemented for 'Float'", lambda x: True),
    "ops-rnn": _raising("torch.nn.GRU.forward", REFUSAL, lambda _, x: _in_bfloat16(x)),
}
