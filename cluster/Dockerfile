# From the root of the checkout: docker build -f cluster/Dockerfile -t dsray .
FROM python:3.11-slim-bookworm

# libgomp1 is for LightGBM, wget for KubeRay's probes, and the rest for Ray's cluster launcher.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 wget openssh-client procps rsync \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: KubeRay and the launcher may use a login shell, which resets PATH.
ARG EXTRAS=gpu
COPY . /tmp/checkout
RUN pip install --no-cache-dir "/tmp/checkout[cluster${EXTRAS:+,$EXTRAS}]" && rm -rf /tmp/checkout
COPY cluster/run-or-resume.sh /usr/local/bin/run-or-resume

RUN useradd --create-home --uid 1000 --shell /bin/bash dsray && install -d -o dsray -g dsray /home/dsray/.ray
USER 1000:1000
WORKDIR /home/dsray
ENV HOME=/home/dsray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

# Without this file, Ray asks cloud metadata addresses where it is running.
RUN echo '{}' > ray_bootstrap_config.yaml

ARG WEIGHTS=""
RUN for name in $WEIGHTS; do \
        hf download "$name" --include '*.json' --include '*.txt' --include '*.model' --include '*.safetensors' || exit; \
    done

# Not an ENTRYPOINT, because the launcher starts the container with a command of its own.
CMD ["dsray", "--help"]
