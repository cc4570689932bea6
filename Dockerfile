# For those who have a container engine; `cargo xtask image` needs none, and is what the tests run.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# With an explicit target the flag spares build scripts and macros, which cannot be static.
RUN target="$(uname -m)-unknown-linux-gnu" && \
    RUSTFLAGS=-Ctarget-feature=+crt-static \
    cargo build --release --locked --package=podip-observer --target="$target" && \
    cp "target/$target/release/podip-observer" /podip-observer

FROM scratch
LABEL org.opencontainers.image.title="podip-observer" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /podip-observer /bin/podip-observer
ENV PATH=/bin
ENTRYPOINT ["/bin/podip-observer"]
CMD ["run"]
