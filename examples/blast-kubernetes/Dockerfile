# The pods' image: BLAST+ and workmesh. Build it from the root of the repository.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates ncbi-blast+ \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/workmesh /usr/local/bin/workmesh
USER 65534:65534
