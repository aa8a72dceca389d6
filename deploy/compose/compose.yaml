# Three nodes on one PostgreSQL, behind HAProxy at 127.0.0.1:8700. docs/operations.md says how to start it.
name: sova

x-node: &node
  image: sova
  pull_policy: never
  environment:
    SOVA_CONFIG: /etc/sova/sova.yaml
    SOVA_STORE: postgresql://sova:${POSTGRES_PASSWORD:?set it in .env}@postgres/sova
    SOVA_SECRET: ${SOVA_SECRET:?set it in .env}
    OPS_KEY: ${OPS_KEY:?set it in .env}
  volumes:
    - ./config:/etc/sova:ro  # A folder, since a file that is mounted alone keeps its old text when an editor saves it.
    - files:/data/files
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  init: true
  restart: unless-stopped
  stop_grace_period: 11m  # `drain`, or `timeouts.answer` for an agent that can only block. Most stops take a second.
  depends_on:
    postgres: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sova
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sova]
      interval: 2s
      retries: 30

  node-1:
    <<: *node
    build: {context: ../.., dockerfile: deploy/Dockerfile}
  node-2: *node
  node-3: *node

  balancer:
    image: haproxy:3.2
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - 127.0.0.1:8700:8700
      - 127.0.0.1:8701:8701
    restart: unless-stopped
    depends_on: [node-1, node-2, node-3]

volumes:
  postgres:
  files:
