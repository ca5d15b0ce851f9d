# py3.12-torch2.13.0-cu130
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

# uv needs some Python. This one is the same in every cell, so that they all share NVIDIA's layer.
FROM tools AS any-python
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=any-python.txt,target=/knowngood/any-python.txt \
    . /opt/tools/network.sh \
 && /opt/venv/bin/python /opt/tools/conda_install.py /knowngood/any-python.txt /opt/any-python


# The image's layers, from the most widely shared to the least. OpenCV needs libGL and glib.
FROM ${BASE_IMAGE} AS system
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes ca-certificates libgl1 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old \
 && useradd --create-home --non-unique --uid 1000 knowngood
# torch.compile calls a C++ compiler at run time.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=network.sh,target=/knowngood/network.sh \
    . /knowngood/network.sh \
 && apt-get update \
 && apt-get install --yes g++ \
 && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old

FROM system AS nvidia
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=nvidia.txt,target=/knowngood/nvidia.txt \
    --mount=from=any-python,source=/opt/any-python,target=/opt/any-python \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/nvidia.txt \
        --python /opt/any-python/bin/python --target /opt/nvidia

FROM nvidia AS torch
COPY --from=python /opt/python /opt/python
ENV PATH=/opt/python/bin:$PATH
# Installers count a package as present only if its dist-info folder is a real one.
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=torch.txt,target=/knowngood/torch.txt \
    . /opt/tools/network.sh \
 && for path in /opt/nvidia/*; do case $path in \
        *.dist-info) cp -r $path /opt/python/lib/python3.12/site-packages ;; \
        *) ln -s $path /opt/python/lib/python3.12/site-packages ;; \
    esac; done \
 && uv pip install --no-deps --require-hashes --compile-bytecode -r /knowngood/torch.txt

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=packages.txt,target=/knowngood/packages.txt \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes --compile-bytecode -r /knowngood/packages.txt
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LANG=C.UTF-8
LABEL org.opencontainers.image.title="py3.12-torch2.13.0-cu130" \
      org.opencontainers.image.version="2.13.0" \
      dev.knowngood.python="3.12" \
      dev.knowngood.torch="2.13.0" \
      dev.knowngood.torchvision="0.28.0" \
      dev.knowngood.cuda="13.0"
CMD ["python"]
