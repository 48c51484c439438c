.PHONY: typecheck
typecheck: packages ## Check types: go vet, and tsc on the dashboard's scripts
	go vet ./...
	tsc -p internal/dashboard
