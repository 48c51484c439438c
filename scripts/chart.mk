KUBERNETES := $(CACHE)/kubernetes/bin
# Its source has the ServiceMonitor's schema.
OPERATOR := github.com/prometheus-operator/prometheus-operator@v0.79.2

.PHONY: compat-chart
compat: compat-chart

compat-chart: packages $(KUBERNETES)/kube-apiserver ## Lint the Helm chart, submit it to an API server, and run what it renders
	cd / && go mod download $(OPERATOR)
	HEATSINK_REQUIRE_SERVERS=1 PATH="$(KUBERNETES):$$PATH" go test -count=1 ./deploy -run Chart \
		-operator "$$(go env GOMODCACHE)/$(OPERATOR)"

$(KUBERNETES)/kube-apiserver:
	$(call conda-server,kubernetes-server' 'kubernetes-client' 'kubernetes-helm)
