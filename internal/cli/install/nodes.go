package install

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/names"
)

// nodesDown names the nodes that are not Ready. Nothing waits for those: their pods start when they return.
func (i *Installer) nodesDown(ctx context.Context) (sets.Set[string], error) {
	nodes, err := i.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	down := sets.New[string]()
	for _, node := range nodes.Items {
		if !names.IsReady(&node) {
			down.Insert(node.Name)
		}
	}
	return down, nil
}

func isNodePod(pod corev1.Pod) bool { return strings.HasPrefix(pod.Name, names.NodeDaemonSet) }

// reportDifferences runs `faultcsi check` on each node, and says each finding once, with the nodes that it holds for.
// The driver is installed by now, so a node that cannot be checked is only one more finding.
func (i *Installer) reportDifferences(ctx context.Context, dataDir string) {
	const patience, atOnce = 30 * time.Second, 16
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pods, down, err := i.podsAndNodesDown(ctx)
	if err != nil {
		i.sayf("The nodes were not checked: %v", err)
		return
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !isNodePod(pod) || down.Has(pod.Spec.NodeName) })
	namespace := &sandbox.Sandbox{Cluster: &sandbox.Cluster{Config: i.config, Kube: i.kube}, Namespace: names.Namespace}
	findings := make([]string, len(pods))
	var checks errgroup.Group
	checks.SetLimit(atOnce)
	for at, pod := range pods {
		checks.Go(func() error {
			var err error
			findings[at], err = namespace.Exec(ctx, pod.Name, "driver", "faultcsi", "check", "--data-dir", dataDir)
			if err != nil {
				findings[at] = fmt.Sprintf("It could not be checked: %v", err)
			}
			return nil
		})
	}
	_ = checks.Wait() // Failures are findings.

	nodesWith := map[string][]string{}
	for at, pod := range pods {
		nodesWith[findings[at]] = append(nodesWith[findings[at]], pod.Spec.NodeName)
	}
	for _, finding := range slices.Sorted(maps.Keys(nodesWith)) {
		nodes := strings.Join(slices.Sorted(slices.Values(nodesWith[finding])), ", ")
		if finding == "" {
			i.sayf("Checked %s: every fault works as documented.", nodes)
		} else {
			i.sayf("Checked %s:\n  %s", nodes, strings.ReplaceAll(finding, "\n", "\n  "))
		}
	}
	if down.Len() > 0 {
		i.sayf("Not Ready, and so left out: %s.", strings.Join(sets.List(down), ", "))
	}
}
