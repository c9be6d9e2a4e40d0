#!/bin/sh
# dist.sh VERSION builds the release archives and their checksums in dist/.
set -eu
version=$1
ldflags="-s -w -X github.com/faultcsi/faultcsi/internal/names.Version=$version"

rm -rf dist
for os in linux darwin; do
	for arch in amd64 arm64; do
		name=faultcsi_${version}_${os}_${arch}
		echo "dist/$name.tar.gz"
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "$ldflags" -o "dist/$name/faultcsi" ./cmd/faultcsi
		ln -s faultcsi "dist/$name/kubectl-faultcsi"
		if [ $os = darwin ]; then
			# With this beside it, `faultcsi install` has nothing to compile.
			cp "dist/faultcsi_${version}_linux_$arch/faultcsi" "dist/$name/faultcsi-linux-$arch"
		fi
		cp README.md "dist/$name"
		tar -C dist --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
	done
done
cd dist
rm -r -- */
sha256sum -- *.tar.gz >SHA256SUMS
