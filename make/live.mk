.PHONY: test-live

# The name must be on the command line: one left in the environment is not a choice.
test-live: ## Check our assumptions on a real, throwaway VM: VM=NAME PROVIDER_ID=ID CREDENTIALS=FOLDER [ARGS=FLAGS]
	$(if $(and $(filter command line,$(origin VM)),$(VM)),,$(error name the throwaway VM, as in make test-live VM=NAME; see docs/clouds.md))
	CGO_ENABLED=0 go run $(TAGS) ./test/conformance/live --vm="$$VM" --provider-id="$$PROVIDER_ID" --credentials="$$CREDENTIALS" $(ARGS)
