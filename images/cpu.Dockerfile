# PyTorch with DeepSpeed and accelerate, for CPUs. cpu.def is the same image.
ARG BASE=debian:12.11-slim
FROM ${BASE}
# Such as "--extra-index-url URL" or "--find-links URL".
ARG PIP_OPTIONS=""
ARG TORCH=2.13.0

COPY requirements.txt /opt/requirements.txt
# DeepSpeed compiles its operators when they are first used, so the compiler stays.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:$PATH DS_ACCELERATOR=cpu
RUN python3 -m venv /opt/venv \
    && python3 -m pip install --no-cache-dir ${PIP_OPTIONS} "torch==${TORCH}" --requirement /opt/requirements.txt
