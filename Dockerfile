# Builds for the architecture that it runs on, amd64 or arm64.
# The runtime image needs a C library no older than the build image's, and libgcc.
ARG BUILD_IMAGE=docker.io/library/rust:1.96-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
RUN test -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)" || rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN cargo install --locked --path host --root /out
RUN scripts/prebuilt.sh /out/bin/wasm-ccm /prebuilt

# `--target prebuilt --output DIR` exports this stage, and `--build-context prebuilt=DIR` stands in for it.
FROM scratch AS prebuilt
COPY --from=build /prebuilt /

# Nothing runs in this stage, so one machine can assemble the images of every architecture.
FROM ${RUNTIME_IMAGE}
COPY LICENSE /LICENSE
COPY --from=prebuilt /precompiled /precompiled
COPY --from=prebuilt /wasm-ccm /wasm-ccm
ENV WASM_CCM_PRECOMPILED_DIR=/precompiled
LABEL org.opencontainers.image.title=wasm-ccm org.opencontainers.image.licenses=Apache-2.0
USER 10258:10258
ENTRYPOINT ["/wasm-ccm"]
