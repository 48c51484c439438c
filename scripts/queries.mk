# The further servers that `make compat` watches queries on. Name your own with
# MYSQLD_LTS=/path/to/mysqld or POSTGRES=/path/to/postgres; the default ones come from conda-forge.
MYSQLD_LTS ?= $(CACHE)/mysql8.4/bin/mysqld

.PHONY: compat-queries
compat: compat-queries

# PostgreSQL is installed anew each time. That keeps it the newest, and out of
# root's home, which the user that it runs as may not enter.
compat-queries: packages $(filter $(CACHE)/%,$(MYSQLD_LTS)) ## Watch and cancel queries on MySQL 8.4 and the newest PostgreSQL
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; chmod 755 "$$dir"; \
	postgres=$(or $(POSTGRES),$$dir/env/bin/postgres); \
	$(if $(POSTGRES),,micromamba create -qy -p "$$dir/env" --override-channels -c conda-forge postgresql;) \
	$(MYSQLD_LTS) --version; "$$postgres" --version; \
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_MYSQLD=$(MYSQLD_LTS) HEATSINK_POSTGRES="$$postgres" \
		go test -count=1 -run 'TestRealServers/^(mysql|postgres)|OnOneConnection' ./internal/sqlwatch ./internal/server

$(CACHE)/mysql8.4/bin/mysqld:
	$(call conda-server,mysql-server=8.4)
