ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUN_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN [ -d "$(rustc --print sysroot)/lib/rustlib/wasm32-unknown-unknown" ] || rustup target add wasm32-unknown-unknown
WORKDIR /source
COPY . .
RUN cargo install --locked --path backend --root /built && strip /built/bin/migdeck

FROM ${RUN_IMAGE}
# For single sign-on, and for daemons with a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/bin/migdeck /usr/local/bin/
# NVIDIA's runtime then mounts the driver's library.
ENV NVIDIA_DRIVER_CAPABILITIES=utility MIGDECK_DATA_DIR=/var/lib/migdeck MIGDECK_CDI_REFRESH=false
EXPOSE 7887
# Restoring layouts at a start can take minutes.
HEALTHCHECK --start-period=5m --timeout=10s CMD ["migdeck", "health"]
ENTRYPOINT ["migdeck"]
CMD ["demo", "--listen", "0.0.0.0:7887", "--tls-self-signed", "--public-url", "https://localhost:7887"]
