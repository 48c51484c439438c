# HBase and Hadoop come from Maven Central. test/testenv looks for them here.
HBASE_JARS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/heatsink/hbase-2.6.4

.PHONY: compat-tables

setup: $(HBASE_JARS)
compat: compat-tables

$(HBASE_JARS): | packages
	@echo "Fetching HBase with Maven into $@ (about 140 MB)"
	mvn -B -q -f scripts/hbase-pom.xml dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$@.part"
	mv "$@.part" "$@"

compat-tables: setup ## Run the table tests on an HBase that keeps its files on HDFS
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_HDFS=1 go test -count=1 -timeout 15m ./table
