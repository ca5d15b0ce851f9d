"""Rewrites the ways in which tools print a version as one: ``name: version``.

Also takes out the versions that a tool prints but that are not the installed ones.
"""

import re

_REWRITES = (
    # Markup.
    (r"\\[nt](?=sys\.|torch|numpy|mm|cuDNN|python)|\\t(?= )", "\n"),
    (r"\\_", "_"),
    (r"(?i)<br ?/?>|</?(?:p|li|pre|code)>", "\n"),
    (r"(?<!`)`(?!`)|\*\*", ""),
    (r"(?i)(?<!\S)_{1,2}(?=python|pytorch|torch)", ""),
    (r"[\u00a0\u3000]", " "),
    (r"[ \t]?\uff1a", ": "),
    # ComfyUI stamps each piece of a line.
    (r"\d{4}-\d\d-\d\dT[\d:.]{8,18} - ", ""),
    # ds_report fills its lines with dots, and vLLM's collect_env with blanks.
    (r"(?<=[\w).]) \.{3,60} (?=\S)", ": "),
    (r"(?<=[\w)])[ \t]{1,60}:(?=\s)", ":"),
    (r"(?i)(?<=deepspeed) info:", " version:"),
    (r"wheel compiled w\.[ .:]{0,60}(?:torch [\d.]*(?:, (?:cuda|hip) [\d.]*)?)?", ""),
    # Hugging Face's "PyTorch version (GPU?):", and the examples in issue templates.
    (r"(?i)(?<=version) ?[(\[](?:\w{3,12}\?|e\.g\.[^)\]\n]{0,60}|if applicable)[)\]]", ""),
    # xformers.info, and its warning about what it was built for.
    (r"(?<![\w.])pytorch\.version:", "PyTorch:"),
    (r"(PyTorch|Python) {1,2}\d\S{1,40}(?: with CUDA \w{1,4})? \(you have ([^\s)]{1,40})\)", r"\1: \2 "),
    (r"(?<=built for:)\s{1,20}PyTorch \d\S{0,40}", ""),
    # ultralytics: its banner, and the table of `yolo checks`.
    (r"\bPython-(\d[\d.]{2,8}) torch-(?=\d)", r"Python: \1 PyTorch: "),
    (r"(?<=\w)[ \t]{1,30}[\u2705\u274c] (?=\d)", ": "),
    # pip show, pip install and uv.
    (r"\bName: ([\w.-]{1,60})[\s>]{1,8}Version: ", r"\n\1: "),
    (
        r"Requirement already satisfied: ([\w.-]{1,60})\S{0,60} in "
        r"(?:(?!Requirement )[^\r\n]){1,600}? \((\d[\w.+]{1,40})\)",
        r"\n\1: \2\n",
    ),
    (r"(?m)^ - [\w.-]{1,60}==\S{1,60}(?=\r?\n \+ )", ""),
    (r"(?m)^ \+ (?=[\w.-]{1,60}==)", ""),
    # What pip says it has is newer than any list that came before.
    (r"\bbut you(?:'ll)? have ([\w.-]{1,60}) (\d[\w.+]{1,40}) which is", r"\n\1: \2\n"),
    (r"requires a different Python: (\d[\d.]{2,8}) not in", r"\nPython: \1\n"),
    (r"\(from versions: [^)\r\n]{0,4000}\)?", ""),
    # Stable Diffusion's web UI.
    (r"tested with \d[\d.]{2,8} Python, but you have (\d[\d.]{2,8}\d)", r"\nPython: \1\n"),
    # A cell in a notebook, or a line in the interpreter, with its output below.
    (
        r"(?<=\.__version__)\)?[ \t]{0,4}(?:#[ \t>-]{0,4}|\r?\n\s{0,4}Out ?\[\d{1,4}\]: ?)(?='?\d)",
        ": ",
    ),
    # The header of a script that torch.compile writes to reproduce an error.
    (r"(?m)^# (?=torch (?:cuda )?version: )", ""),
    (r"cannot be run in\s{1,4}NumPy (?=\d)", "\nnumpy: "),
    # As people type them.
    (r"(?i)(?<=torch)[ -]vision", "vision"),
    (r"(?i)(?<=version: )(?:(?:down|up)graded to|currently|now|stable|nightly) \(?(?=\d)", ""),
    (r"(?i)(?<=\w) \(?(?:buil[dt]|compiled|installed) from source\)?(?=[ :=-]{1,4}v?\d)", ""),
    (r"(?<=[A-Za-z]) (?:[-\u2013\u2014]|[-=]{1,2}>) (?=v?\d{1,2}\.\d)", " "),
    (r"(?i)\b(\d)[x\u00d7](?=[RG]TX|Tesla|NVIDIA|[AHV][128]00\b)", r"\1 x "),
    (r"(?i)(?<=huggingface) hub", "-hub"),
    (r"(?i)(?<=mmcv) (?=full\b)", "-"),
    (r"(?i)\bflash[ -]?attention(?= version|:? v?\d\.\d)", "flash-attn"),
    (r"\bpy3(\d\d?)[-_](?=(?:py)?torch\d)", r"python 3.\1 "),
    (r"(?<![^\s,+])(?<!-n )(?<!activate )(?<!name )py3\.?(\d\d?)(?=[,+]|\.? |\.?$)(?! {2})", r"python 3.\1"),
    (r"(?i)(python(?: version)?:? ?3\.\d\d?)\.x\b", r"\1"),
    (r"(?i)\bversion of (python|(?:py)?torch|torchvision|mmcv(?:-full)?|cuda)(?= ?(?:is|:|=) ?\d)", r"\1"),
    (
        r"(?i)(torch|python|cuda)(?: ?\([a-z ]{3,20}\)|\u7684?\u7248\u672c\u53f7?| ver\.?)"
        r"(?=[ :=\d\u4e3a\u662f])",
        r"\1 ",
    ),
    (r"(?i)(?<=\d)\+(?=(?:py)?torch ?\d\.|python ?\d\.|torchvision|mm[a-z-]{2,12} ?\d|cuda ?\d)", " + "),
    (r"(?<=\d\.\d)dev\b", ".dev0"),
    (r"(?<![\w/.+-])((?:py)?torch)([12])(\d\d?)(\d)(?=[-_+]cu\d)", r"\1 \2.\3.\4"),
)
_COMPILED = [(re.compile(pattern), new) for pattern, new in _REWRITES]


def in_one_form(text: str) -> str:
    for pattern, new in _COMPILED:
        text = pattern.sub(new, text)
    return text
