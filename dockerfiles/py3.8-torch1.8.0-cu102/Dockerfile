# py3.8-torch1.8.0-cu102
#
# Rendered by knowngood from the matrix file and lock.json; edits here are overwritten.
# To build it without knowngood, run this in the folder above, which also holds the shared scripts:
#
#   DOCKER_BUILDKIT=1 docker build --file py3.8-torch1.8.0-cu102/Dockerfile .
#
# network.sh says how to pass a CA bundle, proxy or mirror.

ARG BASE_IMAGE=debian:bookworm-slim

# uv and a conda installer. The steps below mount them, so they never reach the image.
FROM ${BASE_IMAGE} AS tools
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates python3-venv \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/be79c57218a3/tools.txt,target=/knowngood/tools.txt \
    . /knowngood/network.sh \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-deps --require-hashes -r /knowngood/tools.txt \
 && install -D /opt/venv/bin/uv /opt/tools/bin/uv

FROM tools AS python
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/b2132082e697/conda_install.py,target=/knowngood/conda_install.py \
    --mount=type=bind,source=py3.8-torch1.8.0-cu102/python.txt,target=/knowngood/python.txt \
    . /knowngood/network.sh \
 && /opt/venv/bin/python /knowngood/conda_install.py /knowngood/python.txt /opt/python

FROM ${BASE_IMAGE} AS system
# OpenCV needs libGL and glib.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old \
 && useradd --create-home --non-unique --uid 1000 knowngood

FROM system AS torch
ENV PATH="/opt/python/bin:$PATH"
COPY --from=python /opt/python /opt/python
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.8-torch1.8.0-cu102/torch.txt,target=/knowngood/torch.txt \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/torch.txt --compile-bytecode

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.8-torch1.8.0-cu102/packages.txt,target=/knowngood/packages.txt \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/packages.txt --compile-bytecode
ENV LANG="C.UTF-8" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility"
LABEL org.opencontainers.image.title="py3.8-torch1.8.0-cu102" \
    org.opencontainers.image.version="1.8.0" \
    dev.knowngood.python="3.8" \
    dev.knowngood.torch="1.8.0" \
    dev.knowngood.torchvision="0.9.0" \
    dev.knowngood.cuda="10.2"
CMD ["python"]
