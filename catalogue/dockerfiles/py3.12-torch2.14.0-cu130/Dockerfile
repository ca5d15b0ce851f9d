# py3.12-torch2.14.0-cu130
#
# Rendered by knowngood from the matrix file and lock.json; edits here are overwritten.
# To build it without knowngood, run this in the folder above, which also holds the shared scripts:
#
#   DOCKER_BUILDKIT=1 docker build --file py3.12-torch2.14.0-cu130/Dockerfile .
#
# network.sh says how to pass a CA bundle, proxy or mirror.

ARG BASE_IMAGE=debian:bookworm-slim

# uv and a conda installer. The steps below mount them, so they never reach the image.
FROM ${BASE_IMAGE} AS tools
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/be79c57218a3/tools.txt,target=/knowngood/tools.txt \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates python3 python3-pip-whl \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old \
 && install -D /usr/share/python-wheels/pip-*.whl /opt/tools/pip.whl \
 && python3 /opt/tools/pip.whl/pip install --no-deps --require-hashes -r /knowngood/tools.txt --target /opt/tools

# The installers need some Python. This one is the same in every cell, and is only mounted.
FROM tools AS any-python
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/b2132082e697/conda_install.py,target=/knowngood/conda_install.py \
    --mount=type=bind,source=_shared/8720d83012d0/any-python.txt,target=/knowngood/any-python.txt \
    . /knowngood/network.sh \
 && PYTHONPATH=/opt/tools:/opt/tools/pip.whl python3 /knowngood/conda_install.py /knowngood/any-python.txt /opt/any-python

FROM ${BASE_IMAGE} AS system
# OpenCV needs libGL and glib.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old \
 && useradd --create-home --non-unique --uid 1000 knowngood
# torch.compile calls a C++ compiler at run time.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes g++ \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old
# NCCL loads these to use InfiniBand or RoCE.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ibverbs-providers libibverbs1 \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old

FROM system AS nvidia
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=any-python,source=/opt/any-python,target=/opt/any-python \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.14.0-cu130/nvidia.txt,target=/knowngood/nvidia.txt \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/nvidia.txt --python /opt/any-python/bin/python --target /opt/nvidia

FROM nvidia AS python
ENV PATH="/opt/python/bin:$PATH"
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=any-python,source=/opt/any-python,target=/opt/any-python \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/b2132082e697/conda_install.py,target=/knowngood/conda_install.py \
    --mount=type=bind,source=py3.12-torch2.14.0-cu130/python.txt,target=/knowngood/python.txt \
    . /knowngood/network.sh \
 && PYTHONPATH=/opt/tools /opt/any-python/bin/python /knowngood/conda_install.py /knowngood/python.txt /opt/python

FROM python AS torch
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.14.0-cu130/torch.txt,target=/knowngood/torch.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && for path in /opt/nvidia/*; do case $path in *.dist-info) cp -r $path /opt/python/lib/python3.12/site-packages ;; *) ln -s $path /opt/python/lib/python3.12/site-packages ;; esac; done \
 && uv pip install --no-deps --require-hashes -r /knowngood/torch.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.14.0-cu130/basics.txt,target=/knowngood/basics.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/basics.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.14.0-cu130/packages.txt,target=/knowngood/packages.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/packages.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages
ENV LANG="C.UTF-8" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility"
LABEL org.opencontainers.image.title="py3.12-torch2.14.0-cu130" \
    org.opencontainers.image.version="2.14.0" \
    dev.knowngood.python="3.12" \
    dev.knowngood.torch="2.14.0" \
    dev.knowngood.torchvision="0.29.0" \
    dev.knowngood.cuda="13.0"
CMD ["python"]
