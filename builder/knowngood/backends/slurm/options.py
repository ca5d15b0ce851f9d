"""The options of sbatch that the user gave, and what they say about the hardware."""

import re
import shlex
from dataclasses import dataclass

from knowngood.core.errors import InputError
from knowngood.core.model import fingerprint

_OURS = {
    "--job-name": "-J",
    "--output": "-o",
    "--error": "-e",
    "--chdir": "-D",
    "--nodes": "-N",
    "--ntasks": "-n",
    "--array": "-a",
    "--wait": "-W",
    "--clusters": "-M",
    **dict.fromkeys(("--ntasks-per-node", "--ntasks-per-gpu", "--wrap", "--requeue", "--test-only"), ""),
}
_HARDWARE = re.compile(r"--(partition|gres|gpus(-per-\w+)?|constraint|prefer|nodelist|exclude)(=|$)|-[pGCwx]")
_GPUS = re.compile(r"(?:--gres=(?:\S*,)?gpu|--gpus(?:-per-\w+)?=|-G=?)(?::?[A-Za-z][\w.-]*)?:?(\d*)(?:,|$)")


@dataclass(frozen=True)
class SbatchOptions:
    words: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "SbatchOptions":
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--slurm: {str(error).lower()}") from None
        if words and not words[0].startswith("-"):
            raise InputError(
                f"--slurm takes options of sbatch, not {words[0]!r}", "As --slurm='--partition=gpu'."
            )
        for word in words:
            for long, short in _OURS.items():
                if word.partition("=")[0] == long or (short and word.startswith(short)):
                    raise InputError(
                        f"--slurm cannot take {word}: knowngood sets a job's nodes, tasks, name and output",
                        "Leave it out. Ask for the GPUs, CPUs, memory and time of one node.",
                    )
        return cls(tuple(words))

    def _joined(self) -> list[str]:
        """Each option as one word, with ``=`` before a value that was a word of its own."""
        options: list[str] = []
        for word in self.words:
            if word.startswith("-"):
                options.append(word)
            else:
                options[-1] += f"={word}"
        return options

    @property
    def request(self) -> str:
        """A hash of the options that choose the hardware. Another time limit or account repeats no test."""
        return fingerprint(sorted(filter(_HARDWARE.match, self._joined())))[:12]

    @property
    def gpu_count(self) -> int | None:
        """``None`` if the options do not say."""
        found = next(filter(None, map(_GPUS.match, self._joined())), None)
        return int(found[1] or 1) if found else None
