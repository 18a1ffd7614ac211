# Elastic Tuner on a Ray cluster, with PostgreSQL. docs/deployment.md says how to make the three secrets.
name: elastic-tuner

x-part: &part
  image: elastic-tuner
  pull_policy: never
  init: true
  restart: unless-stopped

# For a TUNER_STORAGE in S3. Without a value, each is taken from .env if it is there.
x-bucket: &bucket
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:

x-ray: &ray
  <<: *bucket
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in .env}
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: http://127.0.0.1:9/  # `ray start` reports once even when disabled
  RAY_worker_niceness: "0"
  RAY_worker_oom_score_adjustment: "0"  # so that the kernel kills a trial before it kills an actor
  RAY_memory_monitor_refresh_ms: "0"  # it would end our actors, and the memory is in their forks

x-store: &store
  <<: *bucket
  TUNER_DATABASE_URL: postgresql://tuner@postgres/tuner
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
  TUNER_STORAGE: ${TUNER_STORAGE:-/storage}

x-ray-is-healthy: &ray-is-healthy
  test: [CMD, ray, health-check, --address, "ray-head:6379"]
  interval: 30s
  start_period: 60s
  start_interval: 3s

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: tuner
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, pg_isready, --host, postgres, --username, tuner]
      interval: 5s
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [data]

  ray-head:
    <<: *part
    build: {context: ., args: {TORCH_INDEX: "${TORCH_INDEX:-}"}}
    command: [ray, start, --head, --port=6379, --num-cpus=0, --include-dashboard=false, --object-store-memory=100000000, --block]
    environment: *ray
    healthcheck: *ray-is-healthy
    shm_size: 256m
    networks: [cluster]

  # Users' code runs only on the workers, away from the database and the API's token.
  ray-worker: &worker
    <<: *part
    command: [ray, start, "--address=ray-head:6379", "--num-cpus=${WORKER_SLOTS:-2}", --object-store-memory=100000000, --block]
    environment: *ray
    healthcheck: *ray-is-healthy
    depends_on: {ray-head: {condition: service_healthy}}
    deploy: {replicas: 2}
    shm_size: 2g  # for data loaders' processes
    volumes: ["storage:/storage"]
    networks: [cluster]

  # With `--profile gpu`. There is one for the host, since a second would offer the same GPUs to Ray again.
  ray-gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [ray, start, "--address=ray-head:6379", "--num-cpus=${GPU_WORKER_SLOTS:-8}", --object-store-memory=100000000, --block]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility]}]  # Ray counts them through `utility`
    shm_size: ${GPU_WORKER_SHM:-8g}  # for NCCL's buffers and data loaders' processes
    ulimits: {memlock: -1}  # NCCL locks memory

  # A program that uses a Ray cluster must be on one of its nodes. This node has no slots.
  engine:
    <<: *part
    command:
      - sh
      - -c
      - >-
        ray start --address=ray-head:6379 --num-cpus=0 --object-store-memory=100000000
        && exec tuner serve --only engine --log-to-stderr
    environment:
      <<: [*ray, *store]
      TUNER_RAY_ADDRESS: ray-head:6379
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://api:8470/healthz').raise_for_status()"]
      interval: 15s
      start_period: 90s
    depends_on:
      postgres: {condition: service_healthy}
      ray-head: {condition: service_healthy}
      ray-worker: {condition: service_started}  # so that it stops first, while trials can still save
      ray-gpu-worker: {condition: service_started, required: false}
    stop_grace_period: 60s
    shm_size: 256m
    volumes: ["storage:/storage"]
    networks: [cluster, data]

  api:
    <<: *part
    command: [tuner, serve, --only, api, --host, 0.0.0.0, --log-to-stderr]
    environment:
      <<: *store
      TUNER_TOKEN: ${TUNER_TOKEN:?set it in .env}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://api:8470/static/icon.svg').raise_for_status()"]
      interval: 15s
      start_period: 30s
    depends_on: {postgres: {condition: service_healthy}}
    ports: ["${TUNER_LISTEN:-127.0.0.1:8470}:8470"]
    volumes: ["storage:/storage"]
    networks: [data]

volumes:
  database:
  storage:

networks:
  cluster:
  data:
