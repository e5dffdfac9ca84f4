# From the top of the checkout:
#
#   docker build -f deploy/Dockerfile -t workmesh .
#   docker run -e WORKMESH_TOKEN -p 127.0.0.1:7171:7171 -v workmesh:/var/lib/workmesh --stop-timeout 120 workmesh
#
# With `--target node` the image has no PostgreSQL of its own, and needs WORKMESH_DATABASE_URL.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked && install -s target/release/workmesh /usr/local/bin/

FROM debian:bookworm-slim AS node
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libimage-exiftool-perl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/workmesh workmesh
COPY --from=build /usr/local/bin/workmesh /usr/local/bin/
USER 10001:10001
WORKDIR /var/lib/workmesh
ENV WORKMESH_LISTEN=0.0.0.0:7171 WORKMESH_DATA_DIR=/var/lib/workmesh
EXPOSE 7171
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["curl", "-fsS", "http://127.0.0.1:7171/healthz"]
# tini reaps what a job's command leaves behind.
ENTRYPOINT ["tini", "--", "workmesh"]
CMD ["serve"]

FROM node AS standalone
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-15 \
    && pg_dropcluster 15 main \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
VOLUME /var/lib/workmesh
