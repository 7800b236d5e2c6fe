SOAK_RESTARTS ?= 1000
SOAK_SEED ?= 1

.PHONY: soak

soak: tools ## Restart machines amid random faults, and print the figures; SOAK_RESTARTS and SOAK_SEED vary it
	CGO_ENABLED=0 go test $(TAGS) -vet=off -count=1 -timeout=0 -v -run '^TestSoak$$' ./test/restarts \
	  -soak.restarts=$(SOAK_RESTARTS) -soak.seed=$(SOAK_SEED) -soak.pools=8
