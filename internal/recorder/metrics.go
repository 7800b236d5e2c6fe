package recorder

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const metricPrefix = "userdata_scrubber_"

// Metrics is a Prometheus collector. Its gauges are computed at each scrape, so none goes stale.
type Metrics struct {
	source   atomic.Pointer[provider.Source]
	calls    *prometheus.CounterVec
	delay    *prometheus.HistogramVec
	drift    *prometheus.CounterVec
	restarts prometheus.Histogram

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
		drift: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "drift_total", Help: "Scrubbed VMs whose userdata was found to be back.",
		}, []string{"provider"}),
		restarts: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "restart_duration_seconds", Help: "Time from the cordon to the end of a restart that stopped its VM.",
			Buckets: []float64{30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 3600},
		}),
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

// ObserveScrub notes how long after its bootstrap a machine of the class was first scrubbed.
func (m *Metrics) ObserveScrub(class *view.Class, delay time.Duration) {
	if class != nil {
		m.delay.WithLabelValues(class.Provider).Observe(delay.Seconds())
	}
}

// ObserveDrift counts a VM whose userdata is back.
func (m *Metrics) ObserveDrift(provider string) { m.drift.WithLabelValues(provider).Inc() }

// ObserveRestart notes how long a restart took.
func (m *Metrics) ObserveRestart(took time.Duration) { m.restarts.Observe(took.Seconds()) }

// Cover names the source that the gauges are computed from.
func (m *Metrics) Cover(source *provider.Source) {
	m.source.Store(source)
	for _, driver := range source.Drivers {
		m.drift.WithLabelValues(driver.Provider()) // an alert sees the first increase only of a counter that exists
	}
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	m.calls.Describe(out)
	m.delay.Describe(out)
	m.drift.Describe(out)
	m.restarts.Describe(out)
	for _, desc := range []*prometheus.Desc{m.machines, m.oldestStopped, m.halted, m.underWay, m.paused} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. A standby has no stores, and so reports no gauges.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.calls.Collect(out)
	m.delay.Collect(out)
	m.drift.Collect(out)
	m.restarts.Collect(out)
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
			oldest = max(oldest, src.Clock.Since(entry.StopAt))
		}
	}
	gauge(m.oldestStopped, oldest.Seconds())
	gauge(m.underWay, float64(len(l.Restarts)))
	gauge(m.paused, float64(min(len(l.Pauses), 1)))
	for _, pool := range l.HaltedPools() {
		gauge(m.halted, 1, pool)
	}
}
