# From the top of a clone:  docker build --file docker/Dockerfile --target cpu --tag ctrflow:cpu .
# The targets are cpu, gpu and horovod. docs/how-to/deployment.md says what each holds.

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 1000 --create-home ctrflow \
    && install --directory --owner ctrflow /data /data/home /data/models /data/artifacts
ENV PATH=/opt/ctrflow/bin:$PATH CTRFLOW_HOME=/data/home

FROM base AS sources
# An index with torch's CPU builds. Without one, pip takes the CUDA build, which also works.
ARG TORCH_INDEX=""
COPY . /source
WORKDIR /source

FROM sources AS cpu-build
RUN PIP_EXTRA_INDEX_URL="$TORCH_INDEX" docker/install.sh cpu /opt/ctrflow

FROM sources AS gpu-build
RUN docker/install.sh gpu /opt/ctrflow

FROM sources AS horovod-build
# Debian drops old versions from its archive, so pinned ones would stop building.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ make \
    && rm -rf /var/lib/apt/lists/* \
    && docker/install.sh horovod /opt/ctrflow

FROM base AS gpu
COPY --from=gpu-build /opt/ctrflow /opt/ctrflow
# torch's wheels bring CUDA, and NVIDIA's container runtime the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
CMD ["ctrflow", "--help"]

FROM base AS horovod
COPY --from=horovod-build /opt/ctrflow /opt/ctrflow
USER 1000
WORKDIR /data
CMD ["ctrflow", "--help"]

FROM base AS cpu
COPY --from=cpu-build /opt/ctrflow /opt/ctrflow
COPY dags /opt/dags
USER 1000
WORKDIR /data
CMD ["ctrflow", "--help"]
