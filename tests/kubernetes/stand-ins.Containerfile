# The images that a cluster would pull, made here from Debian's packages, conda-forge's and wheels.
# The context is .deps/.

FROM debian:12-slim AS pause
ENTRYPOINT ["sleep", "infinity"]

FROM debian:12-slim AS valkey
COPY conda/valkey/bin /usr/local/bin
COPY conda/valkey/lib /usr/local/lib

FROM debian:12-slim AS python
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip g++
COPY nvrtc-wheel /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_BREAK_SYSTEM_PACKAGES=1

FROM python AS nvcc
COPY nvcc/nvidia/cu13 /usr/local/cuda
