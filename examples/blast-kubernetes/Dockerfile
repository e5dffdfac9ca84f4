# The pods' image: BLAST+, and the binary from the image `workmesh`, which deploy/Dockerfile builds.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates ncbi-blast+ \
    && rm -rf /var/lib/apt/lists/*
COPY --from=workmesh /usr/local/bin/workmesh /usr/local/bin/workmesh
USER 65534:65534
