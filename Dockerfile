# Bookworm's mkfs programs choose no filesystem feature that the oldest supported kernel lacks.
ARG BASE=docker.io/library/debian:bookworm-slim

# A base that has the tools already needs no network.
FROM $BASE AS tools
RUN command -v mkfs.ext4 && command -v mkfs.xfs && command -v blkid && command -v mount \
    || (apt-get update \
    && apt-get install --yes --no-install-recommends e2fsprogs mount util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/*)
ENTRYPOINT ["faultcsi"]

# When `faultcsi install` has a program for the nodes, it uses only the stage above.
# Docker's legacy builder sets no BUILDPLATFORM, and "linux" is the builder's own architecture.
FROM --platform=${BUILDPLATFORM:-linux} docker.io/library/golang:1.26-bookworm AS build
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/faultcsi/faultcsi/internal/names.Version=$VERSION" -o /faultcsi ./cmd/faultcsi

FROM tools
COPY --from=build /faultcsi /usr/bin/faultcsi
