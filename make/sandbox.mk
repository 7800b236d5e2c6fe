.PHONY: demo sandbox bench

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
