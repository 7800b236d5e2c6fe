package controller

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const metricPrefix = "userdata_scrubber_"

// Metrics is a Prometheus collector. Its gauges are computed at each scrape, so none goes stale.
type Metrics struct {
	source atomic.Pointer[provider.Source]
	calls  *prometheus.CounterVec
	delay  *prometheus.HistogramVec

	machines, oldestStopped, halted, underWay, paused *prometheus.Desc
}

// NewMetrics makes the collector, for the caller to register.
func NewMetrics() *Metrics {
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(metricPrefix+name, help, labels, nil)
	}
	return &Metrics{
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "cloud_calls_total", Help: "Calls sent to a cloud.",
		}, []string{"provider", "operation", "result"}),
		delay: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: metricPrefix + "scrub_delay_seconds", Help: "Time from bootstrapped to the first confirmed scrub.",
			Buckets: []float64{1, 5, 15, 35, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600},
		}, []string{"provider"}),
		machines:      gauge("machines", "Machines that have a record.", "pool", "state", "reason"),
		oldestStopped: gauge("oldest_stopped_vm_seconds", "How long the oldest VM that we stopped has been down, or 0."),
		halted:        gauge("pool_halted", "1 for each pool that a bad restart has halted.", "pool"),
		underWay:      gauge("restarts_under_way", "Restarts that have begun and not ended."),
		paused:        gauge("paused", "1 while restarts are paused."),
	}
}

// ObserveCall is a cloud.Observer.
func (m *Metrics) ObserveCall(provider, operation string, result cloud.Kind) {
	m.calls.WithLabelValues(provider, operation, cmp.Or(string(result), "Success")).Inc()
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	m.calls.Describe(out)
	m.delay.Describe(out)
	for _, desc := range []*prometheus.Desc{m.machines, m.oldestStopped, m.halted, m.underWay, m.paused} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. A standby has no stores, and so reports no gauges.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.calls.Collect(out)
	m.delay.Collect(out)
	src := m.source.Load()
	if src == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}

	counts := map[[3]string]float64{}
	for _, machine := range src.Machines.All() {
		if r := machine.OwnRecord(); r != nil {
			counts[[3]string{machine.Pool(), string(r.State), string(r.Reason)}]++
		}
	}
	for labels, count := range counts {
		gauge(m.machines, count, labels[:]...)
	}

	l, _ := src.Ledger() // each waiting machine's record names the error
	if l == nil {
		return
	}
	var oldest time.Duration
	for _, entry := range l.Restarts {
		if entry.Step == record.Stop || entry.Step == record.Write || entry.Step == record.Start {
			oldest = max(oldest, time.Since(entry.StopAt))
		}
	}
	gauge(m.oldestStopped, oldest.Seconds())
	gauge(m.underWay, float64(len(l.Restarts)))
	gauge(m.paused, float64(min(len(l.Pauses), 1)))
	for _, pool := range l.HaltedPools() {
		gauge(m.halted, 1, pool)
	}
}
