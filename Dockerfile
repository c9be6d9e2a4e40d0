FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26-bookworm AS build
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/faultcsi/faultcsi/internal/names.Version=$VERSION" -o /faultcsi ./cmd/faultcsi

# Bookworm's mkfs programs choose no filesystem feature that the oldest supported kernel lacks.
FROM --platform=$TARGETPLATFORM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends e2fsprogs mount util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /faultcsi /usr/bin/faultcsi
ENTRYPOINT ["faultcsi"]
