# One image for two jobs: the manager, and the containerDisk from which VMs install their agent.
ARG GO_IMAGE=docker.io/library/golang:1.26
ARG BASE_IMAGE=scratch

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
ARG TARGETARCH
ARG VERSION=dev
ARG GOFLAGS=-trimpath
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/var/cache/go \
    GOCACHE=${GOCACHE:-/var/cache/go} sh hack/image-files.sh /out "$TARGETARCH" "$VERSION"

FROM ${BASE_IMAGE}
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/sandbar"]
