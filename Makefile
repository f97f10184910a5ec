export PATH := $(CURDIR)/.tools/bin:$(PATH)
export CGO_ENABLED := 0

.PHONY: build dist demo tools test test-full lint lint-go lint-other generate conformance chaos leaks fuzz bench clean

# build puts sluice and its agent in bin/. Sandboxes are always Linux, so on
# another system the agent is built for that.
build:
	go build -o bin/ ./cmd/sluice
	GOOS=linux go build -o bin/sluice-agent$(if $(filter linux,$(shell go env GOOS)),,-linux-$(shell go env GOARCH)) ./cmd/sluice-agent

# dist puts a release archive for each platform in dist/. PLATFORMS=linux/amd64 picks some.
dist:
	scripts/dist $(PLATFORMS)

demo: build
	@scripts/demo

# Each name is a file in scripts/tools/.
test_tools = system nats opa python-client data-files e2b lint-web node-types
full_tools = $(test_tools) gvisor docker qemu chromium providers rust
lint_tools = lint opa lint-scripts lint-web node-types rust python-client nats deploy

# tools installs what the tests and the linters need. It uses sudo for system packages.
tools:
	scripts/install-tools $(full_tools) $(lint_tools)

# wazero names its cache of compiled code after its version, which a test binary does not record.
wazero = github.com/tetratelabs/wazero
test test-full: export GOFLAGS += -ldflags=-X=$(wazero)/internal/version.version=$(shell go list -m -f '{{.Version}}' $(wazero))

# test needs no root. It leaves out the tests that test-full adds.
test:
	scripts/install-tools --no-sudo $(test_tools)
	scripts/test quick

# test-full adds the race detector, the slow tests, and those that need root, runsc, Docker, QEMU, Rust or a browser.
test-full:
	scripts/install-tools $(full_tools)
	scripts/test full

lint: lint-go lint-other

# A cached finding has the path of the checkout that made it, where the linter looks for //nolint.
# So no two checkouts may share the cache.
lint-go:
	scripts/install-tools lint
	GOLANGCI_LINT_CACHE=$(CURDIR)/.tools/golangci-lint-cache golangci-lint run ./...

lint-other:
	scripts/install-tools $(lint_tools)
	scripts/lint

generate:
	scripts/install-tools lint
	buf generate
	cd internal/server/e2bapi/internal/envd && buf generate
	go run ./cmd/sluice/internal/cli/reference >docs/cli.md
	go test ./internal/policy -run Schemas -update
	scripts/build-plugins

# conformance is the long form of the back ends' tests, and needs root. It runs every case in every way that
# a sandbox is started, and on every provider's stand-in.
conformance:
	scripts/install-tools $(full_tools)
	SLUICE_TEST_EVERY_CASE=1 go test -vet=off -count=1 -timeout 1h $(addprefix ./sandboxes/,local gvisor docker)
	go test -vet=off -count=1 -timeout 1h $(addprefix ./sandboxes/,e2b daytona modal vercel cloudflare) -full

# chaos is the long form of the fault test, and needs root. SEED=N repeats a run's faults.
chaos:
	scripts/install-tools nats
	go test -v -vet=off -count=1 -timeout 4h ./internal/e2e/faults -executions 50000 -seed $(or $(SEED),$(shell date +%s))

# leaks is the long form of the leak tests, and needs root.
leaks:
	scripts/install-tools gvisor docker
	SLUICE_TEST_LEAK_RUNS=500 go test -v -p 1 -vet=off -count=1 -timeout 1h \
		./sandboxes/local ./sandboxes/gvisor ./sandboxes/docker -run '^TestLeaks$$|^TestDocker$$/^leaks$$'

# fuzz gives each fuzz target some time. `make test` runs only their seeds.
FUZZTIME ?= 30s
fuzz:
	git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) "./$$(dirname "$$file")" || exit; \
	done

# bench measures every figure of docs/figures.md beside its peer. BENCH=Warm picks some.
bench:
	scripts/install-tools $(full_tools) bench-sandbox bench-analyzers bench-dlp
	go test -p 1 -vet=off -timeout 2h -run '^$$' -bench 'Figure.*$(BENCH)' -benchtime 1x \
		$$(git grep -l '^func BenchmarkFigure.*$(BENCH)' -- '*_test.go' | xargs -n1 dirname | sort -u | sed 's|^|./|')

clean:
	rm -rf bin dist
