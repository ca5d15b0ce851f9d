from evidence.conftest import knowngood  # noqa: F401
