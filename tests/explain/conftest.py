from results.conftest import knowngood  # noqa: F401
