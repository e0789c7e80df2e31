# Needs only Go, git and make. A target installs what else it needs, and says so first.

# Without this, Go turns cgo on wherever it finds a C compiler. The race detector cannot do without it.
export CGO_ENABLED := 0
test: export CGO_ENABLED := $(if $(RACE),1,0)

# These reach the scripts as typed, through the environment: a regular expression may hold $ and quotes.
$(foreach name,TARGET RUN LAB LAB_HOST REQUIRE FAIL_ON KNOWN_FAILING OUT KERNEL INITRAMFS VMM_PATH FLAGS KERNEL_SOURCE KERNEL_MIRROR, \
  $(eval override $(name) := $$(value $(name))) $(eval export $(name)))

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PACKAGES ?= ./...
# A test package may start a lab, and a lab takes a whole core.
JOBS ?= 2

need := harness/scripts/need
stamp = -buildvcs=false -ldflags='-s -w -X github.com/clonecheck/clonecheck/harness/internal/version.stamped=$(VERSION)'

.PHONY: help build twin agent conformance selftest test lint kernel initramfs matrix dist clean
.DELETE_ON_ERROR:
# Two targets at once would compete for apt's lock and for the labs' cores.
.NOTPARALLEL:

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/clonecheck
	go build $(stamp) -o bin/clonecheck ./harness/cmd/clonecheck

twin: ## Build bin/clonecheck-arm64, which runs in the lab of --lab-host arm64
	GOARCH=arm64 go build $(stamp) -o bin/clonecheck-arm64 ./harness/cmd/clonecheck

agent: ## Put the static agent, its unit, its udev rule and an example hook into bin/agent; takes GOARCH
	@rm -rf bin/agent
	GOOS=linux go build -trimpath $(stamp) -o bin/agent/clonecheck-agent ./guestagent/cmd/clonecheck-agent
	cp -r guestagent/packaging/. bin/agent

conformance: build $(if $(filter arm64,$(LAB_HOST)),twin) ## Run the suite; takes TARGET, RUN, LAB, LAB_HOST, REQUIRE, FAIL_ON, KNOWN_FAILING, OUT, KERNEL, INITRAMFS, VMM_PATH and FLAGS
	@harness/scripts/conformance bin/clonecheck

selftest: build $(if $(filter arm64,$(LAB_HOST)),twin) ## Check that the suite catches every mutant; takes LAB, LAB_HOST, OUT and KERNEL
ifneq ($(filter arm64 aarch64,$(LAB_HOST) $(shell uname -m)),)
	bin/clonecheck selftest --target qemu --out "$${OUT:-out}/selftest" $${LAB:+--lab "$$LAB"} $${LAB_HOST:+--lab-host "$$LAB_HOST"} $${KERNEL:+--kernel "$$KERNEL"}
else
	@! harness/scripts/uses-lab || harness/scripts/need-lab
	bin/clonecheck selftest --out "$${OUT:-out}/selftest" $${LAB:+--lab "$$LAB"} $${LAB_HOST:+--lab-host "$$LAB_HOST"} $${KERNEL:+--kernel "$$KERNEL"}
	@$(need) "the mutants of QEMU" qemu-system-x86_64=qemu-system-x86
	bin/clonecheck selftest --target qemu --out "$${OUT:-out}/selftest-qemu" $${KERNEL:+--kernel "$$KERNEL"}
endif

test: bin/gotestsum ## Run the tests; takes PACKAGES, JOBS and RACE=1
	@$(need) "make test" qemu-system-x86_64=qemu-system-x86 gcc=gcc g++=g++ patch=patch /usr/include/stdio.h=libc6-dev \
	  /usr/include/linux/kvm.h=linux-libc-dev iasl=acpica-tools chromium=chromium python3=python3 curl=curl \
	  mmdebstrap=mmdebstrap socat=socat zstd=zstd /sbin/mkfs.ext4=e2fsprogs busybox=busybox-static ip=iproute2
	@vmm/backend/mshv/fetch-header >/dev/null
	bin/gotestsum --format pkgname --format-hide-empty-pkg -- -p $(JOBS) -timeout 30m $(if $(RACE),-race) $(PACKAGES)

lint: bin/golangci-lint bin/actionlint ## Build, vet and lint everything
	go build ./...
	go vet ./...
	GOARCH=arm64 go vet ./...
	bin/golangci-lint run --allow-serial-runners ./...
	GOARCH=arm64 bin/golangci-lint run --allow-serial-runners --disable unused,unparam $$(git ls-files '*_arm64.go' | sed 's|^|./|; s|/[^/]*$$||' | sort -u)
	bin/actionlint

kernel: ## Build the reference kernel into the cache; takes KERNEL_SOURCE and KERNEL_MIRROR
	@initramfs/kernel/build-reference "$$(harness/scripts/cache-dir)" $${KERNEL_SOURCE:+"$$KERNEL_SOURCE"}

initramfs: ## Build the full u-root image, bin/initramfs.cpio
	@initramfs/build-u-root bin/initramfs.cpio

matrix: build ## Build the site of reports/published in out/matrix, and update docs/matrix/matrix.md; takes OUT
	bin/clonecheck matrix reports/published/*/ --out "$${OUT:-out}/matrix"
	go test ./reports/matrix -run Published -update

dist: kernel ## Pack the program and the agent for each architecture into dist/, on x86-64 with the reference kernel
	@rm -rf dist/programs
	for arch in arm64 amd64; do \
	  GOOS=linux GOARCH=$$arch go build -trimpath $(stamp) -o dist/programs/clonecheck-$$arch ./harness/cmd/clonecheck && $(MAKE) agent GOARCH=$$arch && \
	  harness/scripts/pack $$arch dist/programs bin/agent "$$(harness/scripts/cache-dir)" "dist/clonecheck-$(or $(VERSION),devel)-linux-$$arch" || exit; \
	done
	@rm -r dist/programs

clean: ## Remove bin, dist and out; the cache of kernels stays
	rm -rf bin dist out

# Each tool is pinned in a module of its own, so that its dependencies stay out of ours.
bin/gotestsum: .ci/tools/test/go.mod
bin/golangci-lint: .ci/tools/lint/go.mod
bin/actionlint: .ci/tools/actionlint/go.mod
bin/gotestsum bin/golangci-lint bin/actionlint:
	CGO_ENABLED=0 go build -buildvcs=false -modfile=$< -o bin/ tool
	@touch $@
