FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:trixie-slim
# The roots are for TLS to PostgreSQL and to peers.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --user-group --home-dir /var/lib/duemq duemq \
    && install -d -o duemq -g duemq -m 700 /var/lib/duemq
COPY --from=build /src/target/release/duemq /usr/local/bin/duemq

# On these addresses the broker refuses to start until it has a user, as DUEMQ_ADMIN__PASSWORD gives it.
ENV DUEMQ_AMQP__LISTEN=0.0.0.0:5672 \
    DUEMQ_HTTP__LISTEN=0.0.0.0:8672 \
    DUEMQ_JOURNAL__PATH=/var/lib/duemq/journal.db
USER 10001
# Every command finds a broker.toml that is mounted here.
WORKDIR /etc/duemq
VOLUME /var/lib/duemq
EXPOSE 5672 8672
ENTRYPOINT ["duemq"]
CMD ["serve"]
