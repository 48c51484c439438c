# The commit that users run. What it stored must open, and its nodes must work beside ours.
RELEASED := 6d1302c
BUILDS := $(CACHE)/builds
MODULE := github.com/heatsink/heatsink

.PHONY: compat-release compat-api
compat: compat-release

# app is a user's program, compiled with each version of the packages.
compat-release: packages compat-api ## Open what the released build stored, and run its nodes beside the current ones
	mkdir -p $(BUILDS)/source-$(RELEASED)/cmd/app
	cp test/compattest/testdata/app/main.go $(BUILDS)/source-$(RELEASED)/cmd/app
	go build -C $(BUILDS)/source-$(RELEASED) -buildvcs=false -o $(abspath $(BUILDS))/released/ ./cmd/heatsink ./cmd/app
	go build -o $(BUILDS)/current/ ./cmd/heatsink ./test/compattest/testdata/app
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_BUILDS=$(abspath $(BUILDS)) go test -count=1 -timeout 30m ./test/compattest
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_BUILDS=$(abspath $(BUILDS)) go test -count=1 -run RollingUpgrade \
		./test/jobtest ./test/proxytest ./test/tenanttest

# apiv1 counts as public, since the root package's types are aliases of its own.
# apidiff succeeds whatever it finds, so its report is what fails the target.
# api-breaks.txt has the deliberate ones, each with an upgrade step in the changelog.
compat-api: $(BUILDS)/source-$(RELEASED)/go.mod ## Check that programs which use the released Go API still compile
	go build -modfile=tools/go.mod -o $(BUILDS)/apidiff golang.org/x/exp/cmd/apidiff
	@set -e; packages=$$(go list -C $(<D) -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./...); \
	for package in $$(echo "$$packages" | grep -Ev '/(internal|bench|deploy|examples)(/|$$)') $(MODULE)/internal/apiv1; do \
		echo "apidiff $$package" >&2; \
		(cd $(<D) && ../apidiff -allow-internal -w ../released.api $$package); \
		$(BUILDS)/apidiff -allow-internal -incompatible $(BUILDS)/released.api $$package; \
	done >$(BUILDS)/breaks.txt
	@! grep -vxF -f test/compattest/testdata/api-breaks.txt $(BUILDS)/breaks.txt

$(BUILDS)/source-$(RELEASED)/go.mod:
	mkdir -p $(@D)
	git archive -o $(@D).tar $(RELEASED)
	tar -xmf $(@D).tar -C $(@D)
