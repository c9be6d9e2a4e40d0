package reproduce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// This file has the steps that read kubelet's metrics.

func (p *Player) usageAbove(ctx context.Context, step Step) error {
	return p.usage(ctx, step, func(used, limit float64) bool { return used > limit })
}

func (p *Player) usageBelow(ctx context.Context, step Step) error {
	return p.usage(ctx, step, func(used, limit float64) bool { return used < limit })
}

func (p *Player) usage(ctx context.Context, step Step, reached func(used, limit float64) bool) error {
	limit, err := strconv.ParseFloat(step.Argument, 64)
	if err != nil {
		return err
	}
	labels := fmt.Sprintf("{namespace=%q,persistentvolumeclaim=%q}", p.box.Namespace, p.example.Claim.GetName())
	return poll.Until(ctx, "kubelet's volume metrics to show "+step.String(), func() error {
		metrics, err := p.kubeletMetrics(ctx)
		if err != nil {
			return err
		}
		used, usedErr := sample(metrics, "kubelet_volume_stats_used_bytes"+labels)
		capacity, capacityErr := sample(metrics, "kubelet_volume_stats_capacity_bytes"+labels)
		if err := errors.Join(usedErr, capacityErr); err != nil {
			return err
		}
		percent := 100 * used / capacity
		if !reached(percent, limit) {
			return fmt.Errorf("they show %.0f%%", percent)
		}
		p.found("kubelet_volume_stats_used_bytes is %.0f, or %.0f%% of the volume", used, percent)
		return nil
	})
}

func (p *Player) needsFeature(ctx context.Context, step Step) error {
	metrics, err := p.kubeletMetrics(ctx)
	if err != nil {
		return err
	}
	if on, _ := sample(metrics, fmt.Sprintf("kubernetes_feature_enabled{name=%q", step.Argument)); on != 1 {
		return &UnsuitableError{Needs: "kubelet's feature gate " + step.Argument}
	}
	return nil
}

func (p *Player) kubeletMetrics(ctx context.Context) ([]byte, error) {
	if err := p.running(ctx); err != nil {
		return nil, err
	}
	return p.box.Kube.CoreV1().RESTClient().Get().Resource("nodes").Name(p.node).SubResource("proxy").Suffix("metrics").DoRaw(ctx)
}

// sample returns the value of the first series that starts with prefix.
func sample(metrics []byte, prefix string) (float64, error) {
	for line := range bytes.Lines(metrics) {
		if bytes.HasPrefix(line, []byte(prefix)) {
			fields := strings.Fields(string(line))
			return strconv.ParseFloat(fields[len(fields)-1], 64)
		}
	}
	return 0, fmt.Errorf("kubelet has no metric %s", prefix)
}
