# PostgreSQL, one node and a worker. Keep the two secrets: the volume remembers the password.
#
#   printf 'WORKMESH_TOKEN=%s\nPOSTGRES_PASSWORD=%s\n' "$(openssl rand -hex 32)" "$(openssl rand -hex 32)" > deploy/.env
#   docker compose -f deploy/compose.yaml up
name: workmesh

x-workmesh: &workmesh
  build: { context: .., dockerfile: deploy/Dockerfile, target: node }
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 2m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, --shared_buffers=256MB, --max_wal_size=2GB, --autovacuum_naptime=10s]
    environment:
      POSTGRES_USER: workmesh
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, workmesh]
      interval: 2s
      retries: 30

  server:
    <<: *workmesh
    environment:
      WORKMESH_TOKEN: ${WORKMESH_TOKEN:?see the top of compose.yaml}
      WORKMESH_DATABASE_URL: postgresql://workmesh:${POSTGRES_PASSWORD}@postgres/workmesh
    ports: ["127.0.0.1:7171:7171"]
    volumes: ["server:/var/lib/workmesh"]
    depends_on:
      postgres: { condition: service_healthy }

  # An example. Give a real worker a token of its own: workmesh tokens create NAME --scope work --queue QUEUE
  worker:
    <<: *workmesh
    command: [work, hash, --, sha256sum]
    environment:
      WORKMESH_URL: http://server:7171
      WORKMESH_TOKEN: ${WORKMESH_TOKEN}
    healthcheck: { disable: true }
    depends_on:
      server: { condition: service_healthy }

volumes:
  postgres:
  server:
