package feature

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics serves a node's figures to Prometheus.
type Metrics struct {
	http.Handler
	registry *prometheus.Registry
}

// NewMetrics starts with the figures of the process and of Go's runtime.
func NewMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	prometheus.WrapRegistererWithPrefix("heatsink_", registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), registry}
}

// Add calls collect at each scrape.
func (m *Metrics) Add(collect func(Scrape)) { m.registry.MustRegister(collector(collect)) }

// A collector's series are known only when it is scraped.
type collector func(Scrape)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(Scrape{out}) }

// A Scrape takes figures. Names get the prefix heatsink_, and labels come as name, value, name, value.
type Scrape struct{ out chan<- prometheus.Metric }

// Gauge gives a figure that can rise and fall.
func (s Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Flag gives a gauge that is 1 or 0.
func (s Scrape) Flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Counter gives a figure that only rises.
func (s Scrape) Counter(name, help string, value float64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

// Histogram gives the count and sum of some values, and how many were at most each bound.
func (s Scrape) Histogram(name, help string, count uint64, sum float64, within map[float64]uint64, labels ...string) {
	desc := describe(name, help, labels)
	metric, err := prometheus.NewConstHistogram(desc, count, sum, within)
	s.send(desc, metric, err)
}

func (s Scrape) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	desc := describe(name, help, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	s.send(desc, metric, err)
}

func describe(name, help string, labels []string) *prometheus.Desc {
	set := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		set[pair[0]] = pair[1]
	}
	return prometheus.NewDesc("heatsink_"+name, help, nil, set)
}

func (s Scrape) send(desc *prometheus.Desc, metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}
