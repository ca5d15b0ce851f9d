# py3.8-torch1.12.1-cu102-mmcv2.0.1-cpuops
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

FROM tools AS toolchain
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=toolchain.txt,target=/knowngood/toolchain.txt \
    . /opt/tools/network.sh \
 && /opt/venv/bin/python /opt/tools/conda_install.py /knowngood/toolchain.txt /opt/toolchain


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
 && uv pip install --no-deps --require-hashes --compile-bytecode -r /knowngood/torch.txt

FROM tools AS mmcv-source
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=source=sdist_download.py,target=/knowngood/sdist_download.py \
    --mount=source=mmcv.txt,target=/knowngood/mmcv.txt \
    . /opt/tools/network.sh \
 && /opt/venv/bin/python /knowngood/sdist_download.py /knowngood/mmcv.txt /mmcv.tar.gz

# mmcv with CPU ops only.
FROM torch AS mmcv-build
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=build.txt,target=/knowngood/build.txt \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/build.txt
COPY mmcv_setup.py mmcv_compile.py mmcv_units.py /knowngood/
ENV CC=/opt/toolchain/bin/x86_64-conda-linux-gnu-gcc CXX=/opt/toolchain/bin/x86_64-conda-linux-gnu-g++ MMCV_WITH_OPS=1
RUN --mount=type=cache,id=knowngood-objects,sharing=locked,target=/knowngood/objects \
    --mount=from=toolchain,source=/opt/toolchain,target=/opt/toolchain \
    --mount=from=mmcv-source,source=/mmcv.tar.gz,target=/knowngood/mmcv.tar.gz \
    python /knowngood/mmcv_setup.py /knowngood/mmcv.tar.gz /wheel /knowngood/objects

# `docker build --target mmcv-wheel --output DIR .` exports the wheel.
FROM scratch AS mmcv-wheel
COPY --from=mmcv-build /wheel /

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=source=packages.txt,target=/knowngood/packages.txt \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --require-hashes --compile-bytecode -r /knowngood/packages.txt
# An mmcv whose compiled ops do not load is a failed build.
RUN --mount=from=tools,source=/opt/tools,target=/opt/tools \
    --mount=from=mmcv-build,source=/wheel,target=/knowngood/wheel \
    . /opt/tools/network.sh \
 && uv pip install --no-deps --no-index --compile-bytecode /knowngood/wheel/*.whl \
 && { python -c "import torch, mmcv._ext" || exit 86; }
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LANG=C.UTF-8
LABEL org.opencontainers.image.title="py3.8-torch1.12.1-cu102-mmcv2.0.1-cpuops" \
      org.opencontainers.image.version="1.12.1" \
      dev.knowngood.python="3.8" \
      dev.knowngood.torch="1.12.1" \
      dev.knowngood.torchvision="0.13.1" \
      dev.knowngood.cuda="10.2" \
      dev.knowngood.mmcv="2.0.1" \
      dev.knowngood.mmcv-ops="cpu"
CMD ["python"]
