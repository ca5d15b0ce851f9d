# Sourced by every step that downloads. Both secrets are optional, and neither reaches a layer:
#   ca       a bundle of certificate authorities
#   network  shell exports: proxies, and PYPI_INDEX, TORCH_INDEX, CONDA_INDEX, OPENMMLAB_INDEX, DEBIAN_INDEX
if [ -s /run/secrets/network ]; then . /run/secrets/network; fi
: "${TORCH_INDEX:=https://download.pytorch.org/whl}"
if [ -n "${PYPI_INDEX:-}" ]; then export UV_DEFAULT_INDEX="$PYPI_INDEX" PIP_INDEX_URL="$PYPI_INDEX"; fi

export APT_CONFIG=/dev/shm/apt.conf DEBIAN_FRONTEND=noninteractive
echo 'Acquire::Retries "3"; APT::Install-Recommends "false"; APT::Update::Error-Mode "any";' > $APT_CONFIG
if [ -s /run/secrets/ca ]; then
    # apt downloads as a user who cannot read secrets.
    install -m 644 /run/secrets/ca /dev/shm/ca.pem
    export SSL_CERT_FILE=/dev/shm/ca.pem PIP_CERT=/dev/shm/ca.pem
    echo 'Acquire::https::CaInfo "/dev/shm/ca.pem";' >> $APT_CONFIG
fi
if [ -n "${DEBIAN_INDEX:-}" ] && grep -qs bookworm /etc/os-release; then
    echo "deb $DEBIAN_INDEX bookworm main" > /dev/shm/sources.list
    echo 'Dir::Etc::SourceList "/dev/shm/sources.list"; Dir::Etc::SourceParts "-";' >> $APT_CONFIG
fi

export PATH="$PATH:/opt/tools/bin" PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export UV_NO_CACHE=1 UV_NO_CONFIG=1 UV_PYTHON_DOWNLOADS=never UV_HTTP_TIMEOUT=120 UV_SYSTEM_PYTHON=1
