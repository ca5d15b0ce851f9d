"""How many examples a property test tries. `make quick` tries a fifth of them, always the same ones."""

from hypothesis import settings

settings.register_profile("quick", max_examples=20, derandomize=True)


def examples(in_a_full_run):
    # Hypothesis's own profiles try 100.
    return in_a_full_run * settings.default.max_examples // 100
