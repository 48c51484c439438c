PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist

.PHONY: dist
dist: ## Build an archive for each of PLATFORMS in dist/, with checksums
	scripts/dist "$(DIST)" $(PLATFORMS)
