package scenario

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// This file has the steps that read kubelet's metrics.

func (p *player) usageAbove(ctx context.Context, step Step) error {
	return p.usage(ctx, step, func(used, limit float64) bool { return used > limit })
}

func (p *player) usageBelow(ctx context.Context, step Step) error {
	return p.usage(ctx, step, func(used, limit float64) bool { return used < limit })
}

func parsePercent(text string) (float64, error) {
	if percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64); err == nil && percent >= 0 && percent <= 100 {
		return percent, nil
	}
	return 0, fmt.Errorf("%.64q is not a percentage", text)
}

func checkPercent(text string) error {
	_, err := parsePercent(text)
	return err
}

func (p *player) usage(ctx context.Context, step Step, reached func(used, limit float64) bool) error {
	limit, limitErr := parsePercent(step.Argument)
	named, claimErr := p.claim(ctx, step)
	if err := errors.Join(limitErr, claimErr); err != nil {
		return err
	}
	pod, err := p.pod(ctx, step)
	if err != nil {
		return err
	}
	claim := labels.Set{"namespace": p.box.Namespace, "persistentvolumeclaim": named.Name}
	return poll.Until(ctx, "kubelet's volume metrics to show "+step.String(), func() error {
		metrics, err := p.kubeletMetrics(ctx, pod.Spec.NodeName)
		if err != nil {
			return err
		}
		used, usedErr := metrics.gauge("kubelet_volume_stats_used_bytes", claim)
		capacity, capacityErr := metrics.gauge("kubelet_volume_stats_capacity_bytes", claim)
		if err := errors.Join(usedErr, capacityErr); err != nil {
			return err
		}
		percent := 100 * used / capacity
		if !reached(percent, limit) {
			return fmt.Errorf("they show %.0f%%", percent)
		}
		p.note("kubelet_volume_stats_used_bytes is %.0f, or %.0f%% of the volume", used, percent)
		return nil
	})
}

func (p *player) needsFeature(ctx context.Context, step Step) error {
	pod, err := p.pod(ctx, step)
	if err != nil {
		return err
	}
	metrics, err := p.kubeletMetrics(ctx, pod.Spec.NodeName)
	if err != nil {
		return err
	}
	if on, _ := metrics.gauge("kubernetes_feature_enabled", labels.Set{"name": step.Argument}); on != 1 {
		return &UnsuitableError{Needs: "kubelet's feature gate " + step.Argument}
	}
	return nil
}

// metrics are a kubelet's, by name.
type metrics map[string]*dto.MetricFamily

func (p *player) kubeletMetrics(ctx context.Context, node string) (metrics, error) {
	text, err := p.box.Kube.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("metrics").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// gauge returns the value of the first series of a name that has all the labels.
func (m metrics) gauge(name string, having labels.Set) (float64, error) {
	for _, series := range m[name].GetMetric() {
		has := labels.Set{}
		for _, label := range series.GetLabel() {
			has[label.GetName()] = label.GetValue()
		}
		if labels.SelectorFromValidatedSet(having).Matches(has) {
			return series.GetGauge().GetValue(), nil
		}
	}
	return 0, fmt.Errorf("kubelet has no metric %s with %s", name, having)
}
