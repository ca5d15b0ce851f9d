# What a careful engineer would write by hand: ordered stages, cached downloads, and mmcv compiled as it ships,
# with ninja, while its dependencies install. INSTALLER is pip or uv. Bytecode is compiled by knowngood's script.
# There is no ccache: the path of torch's headers names the Python, so no object would serve another.
ARG BASE
ARG INSTALLER

FROM ${BASE} AS tools
ARG RUN_ID
RUN --mount=type=secret,id=ca --mount=source=tools.txt,target=/tools.txt \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates python3 python3-pip-whl \
 && cp /usr/share/python-wheels/pip-*.whl /pip.whl \
 && PIP_CERT=/run/secrets/ca python3 /pip.whl/pip install --no-cache-dir -r /tools.txt --target /tools

FROM tools AS python
ARG PYTHON
COPY conda_install.py python-${PYTHON}.txt /
RUN --mount=type=secret,id=ca \
    SSL_CERT_FILE=/run/secrets/ca PYTHONPATH=/tools python3 /conda_install.py /python-${PYTHON}.txt /opt/python

FROM ${BASE} AS system
ARG RUN_ID
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/python/bin:$PATH PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca
COPY bytecode.py /

FROM system AS with-pip
COPY --from=python /opt/python /opt/python
RUN python -m ensurepip --default-pip
ENV INSTALL="pip install --no-compile"

FROM system AS with-uv
COPY --from=tools /tools/bin/uv /usr/local/bin/
COPY --from=python /opt/python /opt/python
ENV INSTALL="uv pip install --system --link-mode=copy"

FROM with-${INSTALLER} AS torch
ARG PYTHON
# The versions that knowngood locks, so that both sides install the same files.
COPY versions-${PYTHON}.txt /versions.txt
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache \
    $INSTALL -c /versions.txt torch torchvision pip setuptools \
 && python -I -S /bytecode.py /opt/python/lib/python${PYTHON}/site-packages

FROM torch AS mmcv-wheel
SHELL ["bash", "-c"]
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache \
    export TIMEFORMAT="mmcv cpu seconds: %U %S" \
 && $INSTALL -c /versions.txt ninja psutil packaging wheel \
 && time pip wheel --no-cache-dir --no-build-isolation --no-deps --wheel-dir /wheels mmcv==2.1.0

FROM torch AS mmcv
ARG PYTHON
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache \
    $INSTALL -c /versions.txt addict mmengine packaging pyyaml yapf \
 && python -I -S /bytecode.py /opt/python/lib/python${PYTHON}/site-packages
RUN --mount=type=secret,id=ca --mount=from=mmcv-wheel,source=/wheels,target=/wheels \
    $INSTALL --no-cache-dir --no-deps /wheels/*.whl \
 && python -c "import torch, mmcv._ext" \
 && python -I -S /bytecode.py /opt/python/lib/python${PYTHON}/site-packages
