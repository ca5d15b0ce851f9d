"""The bootstrap takes only what Debian has signed, whatever the mirror's scheme and the host's keys."""

import subprocess
from pathlib import Path

import pytest

from knowngood.backends.building import debian
from knowngood.core import net
from knowngood.core.errors import HostError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def signed():
    return net.get(f"{debian.host_mirror()}/dists/{debian.SUITE}/InRelease")


@pytest.fixture(params=["Debian's keyring", "no keyring"])
def release(request, monkeypatch):
    if request.param == "no keyring":
        monkeypatch.setattr(debian, "_KEYRING", Path("/nonexistent"))

    def of(data):
        monkeypatch.setattr(net, "get", lambda url: data)
        return debian._release("https://mirror.example/debian")

    return of


def test_what_debian_signed_is_taken(signed, release):
    assert f"Codename: {debian.SUITE}" in release(signed)


def test_text_outside_the_signature_is_not_read(signed, release):
    assert "smuggled" not in release(b"smuggled\n" + signed)


def test_a_changed_or_unsigned_list_is_refused(signed, release):
    text = release(signed).encode()
    for data in (signed.replace(b"Origin: Debian", b"Origin: Others"), text, b""):
        with pytest.raises(HostError, match="no good signature"):
            release(data)


def test_another_persons_signature_is_refused(release, tmp_path):
    gpg = ["gpg", f"--homedir={tmp_path}", "--batch", "--passphrase=", "--pinentry-mode=loopback"]
    try:
        subprocess.run([*gpg, "--quick-generate-key", "someone@example.org", "ed25519"], check=True)
        data = subprocess.run([*gpg, "--clearsign"], input=b"Origin: Debian", capture_output=True, check=True)
    finally:
        subprocess.run(["gpgconf", f"--homedir={tmp_path}", "--kill", "gpg-agent"], check=False)
    with pytest.raises(HostError, match="no good signature"):
        release(data.stdout)


def test_a_host_that_cannot_check_refuses(signed, release, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(HostError, match="no gpgv"):
        release(signed)
