"""A name server that does not answer is asked again. A name that does not exist is not."""

import socket

import pytest

from indexes import Index
from knowngood.core import net
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", (0.0,))
    index = Index()
    index.files["/files/one"] = b"one"
    yield index.url("files/one")
    index.close()


def fail_one_lookup(monkeypatch, code, text):
    real = socket.getaddrinfo

    def fail(*_):
        monkeypatch.setattr(socket, "getaddrinfo", real)
        raise socket.gaierror(code, text)

    monkeypatch.setattr(socket, "getaddrinfo", fail)


def test_a_lost_lookup_is_tried_again(url, monkeypatch):
    fail_one_lookup(monkeypatch, socket.EAI_AGAIN, "Temporary failure in name resolution")
    assert net.get(url) == b"one"


def test_an_unknown_name_is_not_tried_again(url, monkeypatch):
    fail_one_lookup(monkeypatch, socket.EAI_NONAME, "Name or service not known")
    with pytest.raises(HostError, match="unreachable"):
        net.get(url)


@pytest.mark.parametrize(
    ("output", "may_pass"),
    [
        ("urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>", True),
        ("Err:1 http://mirror/debian bookworm InRelease\n  Temporary failure resolving 'mirror'", True),
        ("dns error\nfailed to lookup address information: Temporary failure in name resolution", True),
        ("dns error\nfailed to lookup address information: Try again", True),
        ("urllib.error.URLError: <urlopen error [Errno -2] Name or service not known>", False),
        ("E: Failed to fetch http://mirror/debian/InRelease  Could not resolve 'mirror'", False),
        ("dns error\nfailed to lookup address information: Name or service not known", False),
    ],
)
def test_the_same_holds_for_the_tools_in_a_build(output, may_pass):
    fault = host_fault(output, "")
    assert "unreachable" in fault.message
    assert isinstance(fault, net.Transient) == may_pass
