# cdlgan for a team, on one machine. docs/operations.md shows how to make the secrets in .env.
# It needs Docker Compose 2.34 or later.
name: cdlgan

x-settings: &settings
  CDLGAN_DATABASE_URL: postgresql://cdlgan:${POSTGRES_PASSWORD:?see docs/operations.md}@postgres:5432/cdlgan
  CDLGAN_BROKER_URL: redis://:${REDIS_PASSWORD:?see docs/operations.md}@redis:6379/0
  CDLGAN_STORAGE_URL: s3://cdlgan
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  AWS_ACCESS_KEY_ID: cdlgan
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see docs/operations.md}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  # These have defaults, and are passed on if .env sets them.
  CDLGAN_ROOT_PATH:
  CDLGAN_LEASE_SECONDS:
  CDLGAN_STALL_SECONDS:
  CDLGAN_MAX_FAILURES:
  CDLGAN_MAX_QUEUED_JOBS:
  CDLGAN_MAX_UPLOAD_BYTES:
  CDLGAN_MAX_SAMPLE_BYTES:
  CDLGAN_IMPORT_PREFIXES:
  CDLGAN_SPOOL_BYTES:

x-often: &often
  interval: 5s
  timeout: 10s
  retries: 12

x-without-torch: &without-torch
  context: .
  dockerfile: Dockerfile.api

x-server: &server
  init: true
  restart: unless-stopped
  environment: *settings
  # Compose stops things in the reverse order, so a worker can still save its checkpoint.
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    seaweedfs: {condition: service_healthy}
    migrate: {condition: service_completed_successfully}
    bucket: {condition: service_completed_successfully}

x-worker: &worker
  <<: *server
  build: .
  command: [cdlgan, worker]
  environment:
    <<: *settings
    # With no value, one that is unset stays unset. An empty CUDA_VISIBLE_DEVICES hides every GPU.
    CDLGAN_INCEPTION_WEIGHTS:
    CDLGAN_WORKER_PRELOAD:
    CUDA_VISIBLE_DEVICES:
    HF_TOKEN:
    OMP_NUM_THREADS:
  volumes:
    - workers:/var/lib/cdlgan
    # A folder of the host, or else an empty volume.
    - ${WEIGHTS_FOLDER:-weights}:/weights:ro
  # A worker takes up to 25 s to hand its jobs back.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, cdlgan, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres]
    environment:
      POSTGRES_USER: cdlgan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/operations.md}
      POSTGRES_DB: cdlgan
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    healthcheck:
      <<: *often
      # Over TCP, since the image's first start runs a passing server on the Unix socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=cdlgan]

  redis:
    image: redis:8.8-alpine
    restart: unless-stopped
    # Its messages only wake workers, so nothing is saved.
    command:
      - redis-server
      - --bind
      - 0.0.0.0
      - --port
      - "6379"
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/operations.md}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/operations.md}
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # The master, volume and filer servers ask for no key, so only S3 leaves the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      # As many volumes as the disk holds, rather than eight.
      - -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: cdlgan
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see docs/operations.md}
    volumes: ["objects:/data"]
    stop_grace_period: 60s
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  migrate:
    build: *without-torch
    command: [cdlgan, migrate]
    environment: *settings
    depends_on:
      postgres: {condition: service_healthy}

  # The service itself needs no right to create buckets.
  bucket:
    build: *without-torch
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "cdlgan" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="cdlgan")
    environment: *settings
    depends_on:
      seaweedfs: {condition: service_healthy}

  api:
    <<: *server
    build: *without-torch
    command: [cdlgan, api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      CDLGAN_TOKEN: ${CDLGAN_TOKEN:?see docs/operations.md}
      CDLGAN_WEBHOOK_URL:
      CDLGAN_WEBHOOK_SECRET:
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    stop_grace_period: 15s
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open("http://127.0.0.1:8000/readyz")

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: Dockerfile.gpu
      additional_contexts: {cdlgan: "service:worker"}
    # NCCL passes gradients between ranks through shared memory.
    shm_size: 2gb
    ulimits: {memlock: -1}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  postgres:
  objects:
  workers:
  weights:
