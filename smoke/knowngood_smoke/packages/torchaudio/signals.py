"""A filter, which is torchaudio's own compiled code, and a spectrogram, which calls torch's FFT."""

import cmath
import math
from typing import List

from knowngood_smoke.context import Run
from knowngood_smoke.registry import check

_FEEDBACK, _FORWARD = [1.0, -0.5, 0.25], [0.3, 0.2, -0.1]
_WINDOW, _HOP = 32, 8


@check("torchaudio-signals", needs=["torchaudio>=0.4"])
def signals(run: Run) -> None:
    import torchaudio

    waves = run.uniform(2, 200, low=-0.5, high=0.5).tolist()  # Quiet, since lfilter clips at 1.
    got = torchaudio.functional.lfilter(run.put(waves), run.put(_FEEDBACK), run.put(_FORWARD))
    run.close("lfilter", got, [_filtered(wave) for wave in waves])
    transform = torchaudio.transforms.Spectrogram(n_fft=_WINDOW, hop_length=_HOP).to(run.device)
    run.close("Spectrogram", transform(run.put(waves)), [_powers(wave) for wave in waves])


def _filtered(wave: List[float]) -> List[float]:
    inputs, outputs = [0.0, 0.0, *wave], [0.0, 0.0]
    for now in range(2, len(inputs)):
        fed_forward = sum(_FORWARD[ago] * inputs[now - ago] for ago in (0, 1, 2))
        outputs.append(fed_forward - sum(_FEEDBACK[ago] * outputs[now - ago] for ago in (1, 2)))
    return outputs[2:]


def _powers(wave: List[float]) -> List[List[float]]:
    """By frequency and frame, under a Hann window. The wave is mirrored at both ends."""
    half = _WINDOW // 2
    padded = wave[half:0:-1] + wave + wave[-2 : -half - 2 : -1]

    def power(frequency: int, start: int) -> float:
        turns = [math.pi * i / _WINDOW for i in range(_WINDOW)]
        terms = (
            x * math.sin(it) ** 2 * cmath.exp(-2j * frequency * it) for x, it in zip(padded[start:], turns)
        )
        return abs(sum(terms)) ** 2

    return [[power(each, start) for start in range(0, len(wave) + 1, _HOP)] for each in range(half + 1)]
