# The MySQL server that `make compat` tests the throttler on. Name your own with
# MYSQLD=/path/to/mysqld; the default one comes from conda-forge.
MYSQLD ?= $(CACHE)/mysql9/bin/mysqld

.PHONY: compat-mysql
compat: compat-mysql

compat-mysql: packages $(filter $(CACHE)/%,$(MYSQLD)) ## Run the throttler's tests on MySQL 9, or on MYSQLD
	$(MYSQLD) --version
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_MYSQLD=$(MYSQLD) go test -count=1 -run '/^mysql' ./internal/throttler/...

$(CACHE)/mysql9/bin/mysqld:
	$(call conda-server,mysql-server=9)
