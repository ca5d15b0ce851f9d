"""A package whose build, like a compiler's, adds files that its source lacks. It needs no build tools."""

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "mine"
version = "1"
"""
# Its compiled module is a real one: a copy of one of Python's own.
BACKEND = """
import _json, base64, hashlib, pathlib, zipfile
PLACES, COMPILES = {places!r}, {compiles!r}
def build_wheel(folder, *_, **__):
    files = dict()
    for name, source in ((name, pathlib.Path(source)) for name, source in PLACES.items()):
        for path in filter(pathlib.Path.is_file, [source, *source.rglob("*")]):
            files[str(name / path.relative_to(source))] = path.read_bytes()
    if COMPILES:
        files["mine/_json.so"] = pathlib.Path(_json.__file__).read_bytes()
        files["mine/version.py"] = b"built = True"
    files["mine-1.dist-info/METADATA"] = b"Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n"
    files["mine-1.dist-info/WHEEL"] = b"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-any\\n"
    digest = lambda data: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    rows = ["%s,sha256=%s,%d\\n" % (name, digest(data), len(data)) for name, data in files.items()]
    files["mine-1.dist-info/RECORD"] = "".join([*rows, "mine-1.dist-info/RECORD,,\\n"]).encode()
    with zipfile.ZipFile(folder + "/mine-1-py3-none-any.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return "mine-1-py3-none-any.whl"
"""


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_package(folder, places, files, compiles=True):
    """``places`` gives the source of each installed folder or module."""
    fill(
        folder, {"pyproject.toml": PYPROJECT, "backend.py": BACKEND.format(places=places, compiles=compiles)}
    )
    fill(folder, files)
