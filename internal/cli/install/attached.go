package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cluster/podhttp"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/poll"
)

const (
	metricsPort   = "9808"
	attachedGauge = "faultcsi_volumes_attached"
	// teardownTime lets kubelet finish with the inline volume of a pod that has only just gone.
	teardownTime = 5 * time.Second
)

// checkNothingAttached asks the nodes themselves, since Kubernetes knows nothing of a
// volume whose PersistentVolume was deleted by force. A node that does not answer counts
// only if there are owner records: a driver that never started must be removable.
func (i *Installer) checkNothingAttached(ctx context.Context, records []corev1.ConfigMap) error {
	pods, err := i.kube.CoreV1().Pods(names.Namespace).List(ctx, metav1.ListOptions{LabelSelector: names.NodePodSelector})
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, teardownTime)
	defer cancel()
	err = poll.Until(patience, "the nodes to let go of their volumes", func() error {
		var errs []error
		for _, pod := range pods.Items {
			count, err := i.attachedVolumes(ctx, pod)
			if count > 0 {
				errs = append(errs, fmt.Errorf("node %s has %d attached", pod.Spec.NodeName, count))
			} else if err != nil && len(records) > 0 {
				errs = append(errs, fmt.Errorf("node %s cannot say what it has attached: %w", pod.Spec.NodeName, err))
			}
		}
		return errors.Join(errs...)
	})
	if err == nil {
		return nil
	}
	var ids []string
	for _, record := range records {
		ids = append(ids, record.Name)
	}
	return fmt.Errorf("faultcsi is still in use: %w\nKubernetes detaches a volume only through its PersistentVolume. "+
		`If one was deleted by force, create it again as docs/install.md shows under "Uninstall". The driver has these IDs: %v`, err, ids)
}

func (i *Installer) attachedVolumes(ctx context.Context, pod corev1.Pod) (int, error) {
	if pod.Status.Phase != corev1.PodRunning || containerObstacle(pod) != (obstacle{}) {
		return 0, errors.New("its driver does not run")
	}
	text, err := podhttp.Get(ctx, i.config, pod.Name, metricsPort, "/metrics")
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return 0, err
	}
	samples := families[attachedGauge].GetMetric()
	if len(samples) == 0 {
		return 0, errors.New(`its driver is too old: run "faultcsi install" first`)
	}
	return int(samples[0].GetGauge().GetValue()), nil
}
