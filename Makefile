VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)

# The GCP SDK links gRPC, whose debug pages keep the linker from dropping unused methods. Without them the binary is half the size.
TAGS := -tags=grpcnotrace

# Tests and the linter share one configuration, so that the SDKs are compiled once.
# Without inlining and debug data they also compile and link much faster.
# The largest are generated and barely run, so they are not optimised either.
GENERATED := github.com/aws/aws-sdk-go-v2/service/... google.golang.org/api/compute/... github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/...
CHECKED := CGO_ENABLED=1 GOFLAGS='-buildvcs=false $(TAGS) -race "-gcflags=all=-l -dwarf=false" $(foreach pattern,$(GENERATED),"-gcflags=$(pattern)=-N -l -dwarf=false")'
PACKAGES ?= ./...

.DEFAULT_GOAL := help
.PHONY: help build install tools lint test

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

include $(wildcard make/*.mk)
