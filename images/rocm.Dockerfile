# PyTorch with DeepSpeed and accelerate, for AMD GPUs, on a base that has torch. rocm.def is the same image.
ARG BASE=rocm/pytorch:rocm7.0_ubuntu24.04_py3.12_pytorch_release_2.8.0
FROM ${BASE}
# Such as "--extra-index-url URL" or "--find-links URL".
ARG PIP_OPTIONS=""

COPY requirements.txt /opt/requirements.txt
# DeepSpeed compiles its operators when they are first used, so the compiler stays.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        g++ ibverbs-providers libaio-dev libibverbs1 librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir ${PIP_OPTIONS} --requirement /opt/requirements.txt
