# py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops
#
# Rendered by knowngood from the matrix file and lock.json; edits here are overwritten.
# To build it without knowngood, run this in the folder above, which also holds the shared scripts:
#
#   DOCKER_BUILDKIT=1 docker build --file py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/Dockerfile .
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
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/nvidia.txt,target=/knowngood/nvidia.txt \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/nvidia.txt --python /opt/any-python/bin/python --target /opt/nvidia

FROM nvidia AS python
ENV PATH="/opt/python/bin:$PATH"
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=any-python,source=/opt/any-python,target=/opt/any-python \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/b2132082e697/conda_install.py,target=/knowngood/conda_install.py \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/python.txt,target=/knowngood/python.txt \
    . /knowngood/network.sh \
 && PYTHONPATH=/opt/tools /opt/any-python/bin/python /knowngood/conda_install.py /knowngood/python.txt /opt/python

FROM python AS torch
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/torch.txt,target=/knowngood/torch.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && for path in /opt/nvidia/*; do case $path in *.dist-info) cp -r $path /opt/python/lib/python3.12/site-packages ;; *) ln -s $path /opt/python/lib/python3.12/site-packages ;; esac; done \
 && uv pip install --no-deps --require-hashes -r /knowngood/torch.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages

FROM tools AS toolchain
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/b2132082e697/conda_install.py,target=/knowngood/conda_install.py \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/toolchain.txt,target=/knowngood/toolchain.txt \
    . /knowngood/network.sh \
 && PYTHONPATH=/opt/tools:/opt/tools/pip.whl python3 /knowngood/conda_install.py /knowngood/toolchain.txt /opt/toolchain

FROM tools AS mmcv-source
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/85c3dcbac30b/sdist_download.py,target=/knowngood/sdist_download.py \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/mmcv.txt,target=/knowngood/mmcv.txt \
    . /knowngood/network.sh \
 && PYTHONPATH=/opt/tools:/opt/tools/pip.whl python3 /knowngood/sdist_download.py /knowngood/mmcv.txt /sdist.tar.gz

FROM torch AS mmcv-build
# CPU ops only.
ENV CC="/opt/toolchain/bin/x86_64-conda-linux-gnu-gcc" \
    CXX="/opt/toolchain/bin/x86_64-conda-linux-gnu-g++" \
    MMCV_WITH_OPS="1"
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=cache,id=knowngood-objects,sharing=locked,target=/knowngood/objects \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=toolchain,source=/opt/toolchain,target=/opt/toolchain \
    --mount=type=bind,from=mmcv-source,source=/sdist.tar.gz,target=/knowngood/sdist.tar.gz \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/build.txt,target=/knowngood/build.txt \
    --mount=type=bind,source=_shared/2418090be6e2/mmcv_compile.py,target=/knowngood/mmcv_compile.py \
    --mount=type=bind,source=_shared/14de1fe7fef1/mmcv_cuda_units.py,target=/knowngood/mmcv_cuda_units.py \
    --mount=type=bind,source=_shared/a01aec92dfc8/mmcv_setup.py,target=/knowngood/mmcv_setup.py \
    --mount=type=bind,source=_shared/559294807d61/mmcv_units.py,target=/knowngood/mmcv_units.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/build.txt \
 && python /knowngood/mmcv_setup.py /knowngood/sdist.tar.gz /wheel /knowngood/objects \
 && rm -rf /tmp/*

# Add `--target mmcv-wheel --output DIR` to the command above to export the wheel.
FROM scratch AS mmcv-wheel
COPY --from=mmcv-build /wheel /

FROM torch AS image
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/basics.txt,target=/knowngood/basics.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/basics.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops/packages.txt,target=/knowngood/packages.txt \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --require-hashes -r /knowngood/packages.txt \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages
RUN --mount=type=secret,id=ca --mount=type=secret,id=network \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=mmcv-build,source=/wheel,target=/knowngood/wheel \
    --mount=type=bind,source=_shared/893a91635dfc/network.sh,target=/knowngood/network.sh \
    --mount=type=bind,source=_shared/ef0ef10c508f/bytecode.py,target=/knowngood/bytecode.py \
    . /knowngood/network.sh \
 && uv pip install --no-deps --no-index /knowngood/wheel/*.whl \
 && python -c "import torch, mmcv._ext" \
 && python -I -S /knowngood/bytecode.py /opt/python/lib/python3.12/site-packages
ENV LANG="C.UTF-8" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility"
LABEL org.opencontainers.image.title="py3.12-torch2.11.0-cu130-mmcv2.1.0-mmdet3.3.0-mmengine0.11.0rc3-mmsegmentation1.2.2-cpuops" \
    org.opencontainers.image.version="2.11.0" \
    dev.knowngood.python="3.12" \
    dev.knowngood.torch="2.11.0" \
    dev.knowngood.torchvision="0.26.0" \
    dev.knowngood.cuda="13.0" \
    dev.knowngood.mmcv="2.1.0" \
    dev.knowngood.mmdet="3.3.0" \
    dev.knowngood.mmengine="0.11.0rc3" \
    dev.knowngood.mmsegmentation="1.2.2" \
    dev.knowngood.mmcv-ops="cpu"
CMD ["python"]
