# In a clone: docker build -f deploy/Dockerfile -t amu .
FROM python:3.12-slim-bookworm

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/src,rw pip install --no-cache-dir /src "ray[default]==2.61.0"

RUN useradd --create-home --uid 1000 amu
USER 1000
WORKDIR /home/amu
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
CMD ["amu", "--help"]
