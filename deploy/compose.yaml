# Probelog on PostgreSQL. docs/deployment.md has the first start.
name: probelog

services:
  probelog:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in deploy/.env}
    env_file: .env  # the wallet key and other secrets
    ports: ["127.0.0.1:8402:8402"]  # a proxy in front brings TLS
    volumes: [data:/data]
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped
    init: true
    stop_grace_period: 1m
    cap_drop: [ALL]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: probelog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in deploy/.env}
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, probelog]
      interval: 5s
      retries: 24
    restart: unless-stopped

volumes:
  data:  # the signing keys and the settings
  postgres:
