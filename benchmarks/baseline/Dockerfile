# What a competent engineer would write by hand: ordered stages, a pip cache, and mmcv compiled as it ships.
ARG BASE

FROM ${BASE} AS conda
ARG RUN_ID
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv
RUN --mount=type=secret,id=ca \
    python3 -m venv /opt/conda && PIP_CERT=/run/secrets/ca /opt/conda/bin/pip install "py-rattler==0.30.*"

FROM conda AS python
ARG PYTHON
COPY conda_install.py python-${PYTHON}.txt /
RUN --mount=type=secret,id=ca \
    SSL_CERT_FILE=/run/secrets/ca /opt/conda/bin/python /conda_install.py /python-${PYTHON}.txt /opt/python

FROM ${BASE} AS system
ARG RUN_ID
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/*

FROM system AS torch
COPY --from=python /opt/python /opt/python
ENV PATH=/opt/python/bin:$PATH
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache/pip \
    python -m ensurepip --default-pip \
 && PIP_CERT=/run/secrets/ca pip install torch==2.1.2 torchvision==0.16.2 "numpy<2"

FROM torch AS mmcv-wheel
SHELL ["bash", "-c"]
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache/pip \
    export PIP_CERT=/run/secrets/ca TIMEFORMAT="mmcv cpu seconds: %U %S" \
 && pip install ninja psutil "setuptools<70" wheel \
 && time pip wheel --no-cache-dir --no-build-isolation --no-deps --wheel-dir /wheels mmcv==2.1.0

FROM torch AS mmcv
RUN --mount=type=secret,id=ca --mount=type=cache,target=/root/.cache/pip \
    --mount=from=mmcv-wheel,source=/wheels,target=/wheels \
    PIP_CERT=/run/secrets/ca pip install /wheels/*.whl "numpy<2" \
 && python -c "import torch, mmcv._ext"
