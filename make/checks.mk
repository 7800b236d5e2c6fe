.PHONY: compile vet

compile: ## Compile every package as the tests do
	$(CHECKED) go build $(PACKAGES)

vet: ## Run go vet
	$(CHECKED) go vet $(PACKAGES)
