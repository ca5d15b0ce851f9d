import pytest
from msgspec.structs import replace

from evidence.lab import CORE, Lab
from knowngood.evidence.record import Interconnect


@pytest.mark.parametrize(
    ("level", "machines", "links", "transport", "warning"),
    [
        ("multi-node-gpu", 2, ("infiniband",), "NET/Socket + P2P", "libibverbs1"),
        ("multi-node-gpu", 2, ("infiniband",), "NET/IB", None),
        ("multi-node-gpu", 2, ("nvlink",), "NET/Socket", None),
        ("multi-node-gpu", 1, ("infiniband", "nvlink"), "NET/Socket", None),
        ("multi-gpu", 1, ("nvlink",), "NET/Socket", "NVLink"),
    ],
)
def test_sockets_beside_a_fast_link_are_noted(tmp_path, level, machines, links, transport, warning):
    lab, measured = Lab(tmp_path), Interconnect(transport, 1.2)
    whole, later = lab.smoke(level), lab.smoke(level, only=[CORE])
    host = replace(whole.host, machines=machines, interconnects=links)
    attempts = [replace(whole.attempts[0], interconnect=measured)]
    row = lab.add(replace(whole, host=host, attempts=attempts), replace(later, host=host))
    (item,) = row.evidence
    assert (item.status, item.interconnect) == ("passed", measured)
    assert warning in item.slow_path if warning else item.slow_path is None
    assert any("over sockets" in note for note in row.notes) == bool(warning)
