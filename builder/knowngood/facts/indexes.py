"""Which indexes are public ones, that knowngood has its own way to reach."""

import re

from knowngood.facts import packages

PYPI = "pypi"
"""In a matrix file, stands for PyPI, or for the mirror under ``[indexes]``."""

# A private index may also end in /whl/cu121, so that counts only on the host of a public mirror.
_FOR_ONE_TORCH = re.compile(
    r"download\.(pytorch\.org|openmmlab\.com)|pytorch-wheels"
    r"|://mirrors?\.([\w.-]+\.edu\.cn|aliyun\.com)/.*whl/(cpu|cu\d+)$"
)
# The whole host and path must match, since these companies and universities also host private indexes.
_PUBLIC_MIRROR = re.compile(
    r"https?://((www\.)?pypi\.(python\.)?org|pypi\.douban(io)?\.com"
    r"|(mirrors\.(cloud\.)?(aliyun(cs)?|tencent(yun)?|163|huaweicloud)|(repo\.huaweicloud|mirror\.baidu))\.com"
    r"|pypi\.(tuna\.tsinghua|mirrors\.ustc)\.edu\.cn|mirrors?\.[\w.-]+\.edu\.cn)"
    r"(:443)?((/repository)?/pypi(/web)?)?(/simple)?/*",
    re.IGNORECASE,
)


def is_for_one_torch(url: str) -> bool:
    """Whether it has the wheels of one build of torch. The lock picks the page that matches the cell."""
    return bool(_FOR_ONE_TORCH.search(url.rstrip("/"))) or packages.is_makers_page(url)


def is_pypi(url: str) -> bool:
    """Whether it is PyPI, or a public mirror of it."""
    return url == PYPI or bool(_PUBLIC_MIRROR.fullmatch(url))


def is_private(url: str) -> bool:
    return not is_pypi(url) and not is_for_one_torch(url)
