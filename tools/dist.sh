#!/usr/bin/env bash
# What `make dist` runs: an archive for each platform, the packaged charts, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.1.0-dev)}
version=${version#v}
stamp=flotilla.dev/flotilla/pkg/version
export CGO_ENABLED=${CGO_ENABLED:-0}

rm -rf dist
mkdir -p dist/stage/charts
for chart in hub-agent member-agent; do
	cp -R "charts/$chart" dist/stage/charts/
	sed -E "s/^(version|appVersion): .*/\1: $version/" "charts/$chart/Chart.yaml" >"dist/stage/charts/$chart/Chart.yaml"
	tar -C dist/stage/charts -czf "dist/$chart-$version.tgz" "$chart"
done

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	name=flotilla-$version-${platform/\//-}
	mkdir "dist/stage/$name"
	cp -R LICENSE README.md docs examples dist/stage/charts "dist/stage/$name/"
	GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath="${TRIMPATH:-true}" -o "dist/stage/$name/bin/" \
		-ldflags "-s -w -X $stamp.Version=$version -X $stamp.Commit=$(git rev-parse --short HEAD)" ./cmd/...
	tar -C dist/stage -czf "dist/$name.tar.gz" "$name"
done
rm -rf dist/stage

cd dist
sums=$(if command -v sha256sum >/dev/null; then sha256sum -- *; else shasum -a 256 -- *; fi)
echo "$sums" | tee checksums.txt
