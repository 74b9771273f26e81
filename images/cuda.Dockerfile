# PyTorch with DeepSpeed and accelerate, for NVIDIA GPUs. cuda.def is the same image.
ARG BASE=nvidia/cuda:13.0.0-devel-ubuntu24.04
FROM ${BASE}
# Such as "--extra-index-url URL" or "--find-links URL".
ARG PIP_OPTIONS=""
ARG TORCH=2.13.0

COPY requirements.txt /opt/requirements.txt
# DeepSpeed compiles its operators when they are first used, so the compiler stays.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ ibverbs-providers libaio-dev libibverbs1 librdmacm1 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:$PATH
RUN python3 -m venv /opt/venv \
    && python3 -m pip install --no-cache-dir ${PIP_OPTIONS} "torch==${TORCH}" --requirement /opt/requirements.txt
