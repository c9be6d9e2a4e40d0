package node

import (
	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// metrics are the standard CSI ones and a few of our own. Their only label is
// the fault's name, so their number does not grow with the volumes.
type metrics struct {
	csimetrics.CSIMetricsManager
	fired    *prometheus.CounterVec
	active   *prometheus.Desc
	statuses func() []faults.Status
}

func newMetrics() *metrics {
	m := &metrics{
		CSIMetricsManager: csimetrics.NewCSIMetricsManagerForPlugin(faults.DriverName),
		fired: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "faultcsi_faults_fired_total", Help: "Times that a fault has fired on this node since the driver started.",
		}, []string{"fault"}),
		active: prometheus.NewDesc("faultcsi_faults_active", "Rules that are active or awaiting a remount on this node.", []string{"fault"}, nil),
	}
	for _, name := range faults.Names() {
		m.fired.WithLabelValues(name) // So that increase() sees the first firing.
	}
	return m
}

func (m *metrics) countFirings(fault *faults.Fault, times int64) {
	m.fired.WithLabelValues(fault.Name).Add(float64(times))
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- m.active }

// Collect implements prometheus.Collector.
func (m *metrics) Collect(samples chan<- prometheus.Metric) {
	active := map[string]float64{}
	for _, status := range m.statuses() {
		for _, rule := range status.Rules {
			if rule.State == faults.Active || rule.State == faults.AwaitingRemount {
				active[rule.Fault]++
			}
		}
	}
	for _, name := range faults.Names() {
		samples <- prometheus.MustNewConstMetric(m.active, prometheus.GaugeValue, active[name], name)
	}
}

// gatherers completes the metrics with those that are read when they are asked for.
func (m *metrics) gatherers(statuses func() []faults.Status, attached func() int) []prometheus.Gatherer {
	m.statuses = statuses
	own := prometheus.NewRegistry()
	own.MustRegister(m, m.fired, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "faultcsi_volumes_attached", Help: "Volumes that are attached to this node.",
	}, func() float64 { return float64(attached()) }))
	return []prometheus.Gatherer{m.GetRegistry(), own}
}
