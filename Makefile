SHELL := bash
.SHELLFLAGS := -euo pipefail -c
MAKEFLAGS += --no-print-directory
# One set of build flags everywhere, so that nothing is compiled twice.
export CGO_ENABLED := 0

CONTROLLER_GEN := go tool -modfile=hack/tools.mod controller-gen
WITH_TOOLS := PATH=$$(go run ./hack/cmd/setup tools):$$PATH &&
GENERATED := api config charts docs

.PHONY: help demo up down setup test generate lint install

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: ## Start the local cluster, apply a sample and wait for Ready; then: . .local/env
	@go run ./hack/cmd/cluster demo

up: ## Start the local cluster in the background [GUEST=vm|container|simulated] [ONLINE=1]
	@go run ./hack/cmd/cluster up

down: ## Stop the local cluster
	@go run ./hack/cmd/cluster down

setup: ## Install the tools and build the guest images that the tests use
	@go run ./hack/cmd/setup all

PKG ?= ./...
test: ## Set up and run all tests, as root [PKG=./test/e2e] [RUN=regexp]
ifeq ($(shell id -u),0)
	@$(MAKE) setup & go list -deps -test -export $(PKG) >/dev/null; wait $$!
	go test -count=1 -vet=off -timeout=20m -run='$(RUN)' $(PKG)
else
	@echo 'Container guests need root.'
	sudo --preserve-env=http_proxy,https_proxy,GOPROXY env "PATH=$$PATH" $(MAKE) test PKG='$(PKG)' RUN='$(RUN)'
endif

generate: ## Write deep copies, CRDs and RBAC
	$(CONTROLLER_GEN) object crd rbac:roleName=sandbar paths='./api/...;./controllers/...' \
		output:crd:dir=config/crd output:rbac:dir=config/rbac

lint: ## Run golangci-lint, go vet and shellcheck, and check that generated files are current
	$(WITH_TOOLS) golangci-lint run ./...
	go vet ./...
	@go run ./hack/cmd/setup packages
	git ls-files --cached --others --exclude-standard '*.sh' .ci/run | xargs shellcheck
	hack/unchanged.sh '$(GENERATED)' $(MAKE) generate

install: ## Put the kubectl plugin in Go's bin directory
	go install ./cmd/kubectl-sandbox
