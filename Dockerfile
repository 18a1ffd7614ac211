# One image for every part in docker-compose.yml. Add what your trials import, or name it under `requirements`.
ARG BASE=python:3.11-slim-bookworm
FROM $BASE

# torch.compile and Triton build code as they run.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings its own CUDA and NCCL. For a driver that is too old for it, name an index with another build.
ARG TORCH_INDEX=""
RUN --mount=type=bind,target=/source,rw \
    if [ -n "$TORCH_INDEX" ]; then \
        pip install --no-cache-dir --constraint /source/constraints.txt --index-url "$TORCH_INDEX" torch torchvision; \
    fi \
    && pip install --no-cache-dir --constraint /source/constraints.txt '/source[server]'

# With that file in its home, Ray does not ask cloud metadata addresses where it runs.
RUN useradd --create-home --uid 1000 tuner \
    && echo '{}' > /home/tuner/ray_bootstrap_config.yaml \
    && install --directory --owner tuner /storage
USER tuner
WORKDIR /home/tuner

EXPOSE 8470
CMD ["tuner", "serve", "--host", "0.0.0.0", "--log-to-stderr"]
