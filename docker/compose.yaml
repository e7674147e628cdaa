# POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up --scale worker=4
name: tuner

x-tuner: &tuner
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    TUNER_STORAGE: postgresql://tuner@database/tuner
    # Outside the URL, a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a password for the database}
  depends_on:
    database:
      condition: service_healthy
  init: true

services:
  database:
    image: postgres:18
    environment:
      POSTGRES_USER: tuner
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a password for the database}
    healthcheck:
      # Over TCP, because the server that sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tuner]
      interval: 2s
      retries: 30
    volumes:
      - studies:/var/lib/postgresql
    restart: unless-stopped

  worker:
    <<: *tuner
    command: [worker]
    deploy:
      replicas: 2
    stop_grace_period: 30s
    restart: unless-stopped

  dashboard:
    <<: *tuner
    command: [dashboard, --host, 0.0.0.0, --port, "8080"]
    # The dashboard has no login, and can delete studies.
    ports:
      - 127.0.0.1:8080:8080
    restart: unless-stopped

  # For submit, status and report, in the folder that you run Compose from.
  cli:
    <<: *tuner
    profiles: [cli]
    command: [status]
    working_dir: /files
    volumes:
      - ${PWD}:/files

volumes:
  studies:
