VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)

# The GCP SDK links gRPC, whose debug pages keep the linker from dropping unused methods. Without them the binary is half the size.
TAGS := -tags=grpcnotrace

# Tests and the linter share one configuration, so that the SDKs are compiled once.
# Without inlining and debug data they also compile and link much faster.
# The largest are generated and barely run, so they are not optimised either.
GENERATED := github.com/aws/aws-sdk-go-v2/service/... google.golang.org/api/compute/... github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/...
CHECKED := CGO_ENABLED=1 GOFLAGS='-buildvcs=false $(TAGS) -race "-gcflags=all=-l -dwarf=false" $(foreach pattern,$(GENERATED),"-gcflags=$(pattern)=-N -l -dwarf=false")'
PACKAGES ?= ./...
SOAK_RESTARTS ?= 1000
SOAK_SEED ?= 1
DIST_VERSION ?= $(shell sed -n 's/^version: //p' charts/userdata-scrubber/Chart.yaml)
DIST_PLATFORMS ?= linux/amd64 linux/arm64
DIST_BUILDFLAGS ?= -trimpath

.DEFAULT_GOAL := help
.PHONY: help build install tools lint test compile vet demo sandbox bench soak test-live dist

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{printf "  %-16s %s\n", $$1, $$2}'

build: ## Build the binaries into bin/
	CGO_ENABLED=0 go build $(TAGS) -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/...

install: ## Install userdata-scrubber into Go's bin folder
	CGO_ENABLED=0 go install $(TAGS) -ldflags '-X main.version=$(VERSION)' ./cmd/userdata-scrubber

tools: ## Install the programs that the tests need into .tools/
	@hack/tools.sh

lint: tools ## Run the linters
	$(CHECKED) .tools/bin/golangci-lint run $(PACKAGES)

# -count=1, because go cannot see that a test depends on the binary that it builds.
# -vet=off, because `make vet` checks more, and each set of checks reads every SDK anew.
test: tools ## Run every test with the race detector; PACKAGES and TESTFLAGS narrow it
	hack/cloud-init.sh
	$(CHECKED) go test -vet=off -count=1 -timeout=30m $(TESTFLAGS) $(PACKAGES)

compile: ## Compile every package as the tests do
	$(CHECKED) go build $(PACKAGES)

vet: ## Run go vet
	$(CHECKED) go vet $(PACKAGES)

# The programs are built and then run, since `go run` would not pass SIGTERM on to them.
demo sandbox bench: export CGO_ENABLED := 0

demo: tools ## Show the binary at work on three simulated clouds
	@go build $(TAGS) -o bin/test/ ./test/cmd/demo
	@bin/test/demo

sandbox: tools ## Keep the demo's cluster up, to try the binary and kubectl by hand
	@go build $(TAGS) -o bin/test/ ./test/cmd/demo
	@bin/test/demo -keep

bench: tools ## Measure the binary; BENCH='--sizes=20 --clouds=gcp' narrows it, BENCH=--help lists the options
	@go build $(TAGS) -o bin/test/ ./test/bench
	@bin/test/bench $(BENCH)

soak: tools ## Restart machines amid random faults, and print the figures; SOAK_RESTARTS and SOAK_SEED vary it
	CGO_ENABLED=0 go test $(TAGS) -vet=off -count=1 -timeout=0 -v -run '^TestSoak$$' ./test/restarts \
	  -soak.restarts=$(SOAK_RESTARTS) -soak.seed=$(SOAK_SEED) -soak.pools=8

# The name must be on the command line: one left in the environment is not a choice.
test-live: ## Check our assumptions on a real, throwaway VM: VM=NAME PROVIDER_ID=ID CREDENTIALS=FOLDER [ARGS=FLAGS]
	$(if $(and $(filter command line,$(origin VM)),$(VM)),,$(error name the throwaway VM, as in make test-live VM=NAME; see docs/clouds.md))
	CGO_ENABLED=0 go run $(TAGS) ./test/conformance/live --vm="$$VM" --provider-id="$$PROVIDER_ID" --credentials="$$CREDENTIALS" $(ARGS)

dist: ## Write binaries, charts, OCI archives and checksums to dist/; DIST_VERSION and DIST_PLATFORMS set which
	rm -rf dist bin/dist
	for platform in $(DIST_PLATFORMS); do \
	  CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} \
	    go build $(TAGS) $(DIST_BUILDFLAGS) -ldflags '-s -w -X main.version=$(DIST_VERSION)' -o bin/dist/$$platform/ ./cmd/... || exit; \
	done
	CGO_ENABLED=0 go run $(TAGS) $(DIST_BUILDFLAGS) ./hack/dist -version '$(DIST_VERSION)' -out dist bin/dist/*/*/*
