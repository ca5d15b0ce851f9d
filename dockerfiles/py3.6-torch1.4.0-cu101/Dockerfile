# py3.6-torch1.4.0-cu101
#
# Rendered by knowngood from the matrix file and lock.json; edits here are overwritten.
# Build it with `docker build .` (BuildKit). network.sh says how to pass a CA bundle, proxy or mirror.

ARG BASE_IMAGE=debian:bookworm-slim


# uv and a conda installer. The steps below mount them, so they never reach the image.
FROM ${BASE_IMAGE} AS tools
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates python3-venv \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old
COPY conda_install.py network.sh tools.txt /opt/tools/
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    . /opt/tools/network.sh \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-deps --require-hashes -r /opt/tools/tools.txt \
 && install -D /opt/venv/bin/uv /opt/tools/bin/uv

FROM tools AS python
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=python.txt,target=/knowngood/python.txt \
    . /opt/tools/network.sh \
 && /opt/venv/bin/python /opt/tools/conda_install.py /knowngood/python.txt /opt/python


# The image's layers, from the most widely shared to the least. OpenCV needs libGL and glib.
FROM ${BASE_IMAGE} AS system
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old \
 && useradd --create-home --non-unique --uid 1000 knowngood

FROM system AS torch
COPY --from=python /opt/python /opt/python
ENV PATH=/opt/python/bin:$PATH
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=torch.txt,target=/knowngood/torch.txt \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/torch.txt

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=packages.txt,target=/knowngood/packages.txt \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/packages.txt
# uv cannot compile bytecode for this Python. As with uv, a file that does not compile is left as it is.
RUN python -m compileall -qq -j 0 /opt/python/lib/python3.6/site-packages || true # /knowngood/
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LANG=C.UTF-8
LABEL org.opencontainers.image.title="py3.6-torch1.4.0-cu101" \
      org.opencontainers.image.version="1.4.0" \
      dev.knowngood.python="3.6" \
      dev.knowngood.torch="1.4.0" \
      dev.knowngood.torchvision="0.5.0" \
      dev.knowngood.cuda="10.1"
CMD ["python"]
