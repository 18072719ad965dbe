FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev libkrb5-dev
COPY . /source
RUN cargo install --locked --features kerberos --path /source --root /built

FROM debian:bookworm-slim
# Probes use nc.
RUN apt-get update && apt-get install -y --no-install-recommends \
    libgssapi-krb5-2 libssl3 netcat-openbsd \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 1000 zookeeper && useradd --uid 1000 --gid 1000 zookeeper \
    && install -d -o zookeeper -g zookeeper /conf /data /datalog /logs
COPY --from=build /built/bin/ironkeeper /usr/local/bin/
COPY bin/zkServer.sh conf/docker-entrypoint.sh /usr/local/bin/
ENV ZOOCFGDIR=/conf
VOLUME ["/data", "/datalog", "/logs"]
EXPOSE 2181 2888 3888 7000 8080
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["zkServer.sh", "start-foreground"]
