FROM rust:1.95-alpine AS build
# ring and mimalloc have C in them. The version is the base image's to choose.
# hadolint ignore=DL3018
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin usher

FROM scratch
# For the services that policies may call.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /src/target/release/usher /
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/usher"]
