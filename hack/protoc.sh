#!/bin/sh
# Generates the Go code of the .proto files that it is given. `make update` runs it.
set -eu
if ! command -v protoc >/dev/null; then
	echo "Install protoc and try again. Debian's packages are protobuf-compiler and libprotobuf-dev." >&2
	exit 1
fi
plugins=$(mktemp -d)
trap 'rm -r "$plugins"' EXIT
GOBIN=$plugins go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
GOBIN=$plugins go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
# The path from the repository's root is the file's name in protobuf's registry, where it must be unique.
root=$(cd "$(dirname "$0")/.." && pwd)
for file; do
	PATH=$plugins:$PATH protoc --proto_path="$root" \
		--go_out="$root" --go_opt=paths=source_relative \
		--go-grpc_out="$root" --go-grpc_opt=paths=source_relative "$PWD/$file"
done
