package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// buildMetrics serves /metrics, with the figures that belong to no feature.
func (s *Server) buildMetrics() {
	n := s.node
	n.metrics = prometheus.NewRegistry()
	prometheus.WrapRegistererWithPrefix("heatsink_", n.metrics).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	s.reloadOK = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "heatsink_config_reload_ok", Help: "0 if the last reload was refused, and otherwise 1.",
	})
	s.reloadOK.Set(1)
	n.metrics.MustRegister(s.reloadOK,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "heatsink_build_info", Help: "Always 1, with the version as a label.", ConstLabels: prometheus.Labels{"version": n.version},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "heatsink_state_current", Help: "0 while the node is cut off from etcd and serves on its last known state, and otherwise 1.",
		}, func() float64 { return oneIf(n.state.Trouble() == nil) }),
	)
	n.handle("GET /metrics", reads, promhttp.HandlerFor(n.metrics, promhttp.HandlerOpts{}))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// collectFunc is a collector whose series are known only when it is scraped.
type collectFunc func(*samples)

func (collectFunc) Describe(chan<- *prometheus.Desc) {}

func (f collectFunc) Collect(out chan<- prometheus.Metric) { f(&samples{out}) }

// samples takes the figures of one scrape. Labels come as name, value, name, value.
type samples struct{ out chan<- prometheus.Metric }

func (s *samples) gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

func (s *samples) counter(name, help string, value float64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

func (s *samples) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	set := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		set[labels[i]] = labels[i+1]
	}
	desc := prometheus.NewDesc(name, help, nil, set)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}
