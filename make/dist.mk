DIST_VERSION ?= $(shell sed -n 's/^version: //p' charts/userdata-scrubber/Chart.yaml)
DIST_PLATFORMS ?= linux/amd64 linux/arm64
DIST_BUILDFLAGS ?= -trimpath

.PHONY: dist

dist: ## Write binaries, charts, OCI archives and checksums to dist/; DIST_VERSION and DIST_PLATFORMS set which
	rm -rf dist bin/dist
	for platform in $(DIST_PLATFORMS); do \
	  CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} \
	    go build $(TAGS) $(DIST_BUILDFLAGS) -ldflags '-s -w -X main.version=$(DIST_VERSION)' -o bin/dist/$$platform/ ./cmd/... || exit; \
	done
	CGO_ENABLED=0 go run $(TAGS) $(DIST_BUILDFLAGS) ./hack/dist -version '$(DIST_VERSION)' -out dist bin/dist/*/*/*
