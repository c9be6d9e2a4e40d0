package kube

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Topology returns the Node's labels that say where it is. They are read afresh,
// since kubelet refuses a driver that reports another value than the Node has.
func (c *Cluster) Topology(ctx context.Context) (map[string]string, error) {
	node, err := c.client.Nodes().Get(ctx, c.node, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return topologyOf(node), nil
}

// topologyOf picks Kubernetes' own labels for places, and those of vendors, such as topology.ebs.csi.aws.com/zone.
func topologyOf(node *corev1.Node) map[string]string {
	labels := maps.Clone(node.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return key != corev1.LabelHostname && !strings.HasPrefix(key, "topology.") && !strings.HasPrefix(key, "failure-domain.")
	})
	return labels
}

// followTopology keeps the CSINode's topology keys in step with the Node's labels. Kubelet asks for
// them only as the driver registers, and a test often gives its nodes zones after that.
func (c *Cluster) followTopology(ctx context.Context) error {
	update := func(item any) {
		keys := sets.KeySet(topologyOf(item.(*corev1.Node))).Insert(names.TopologyKey)
		if err := c.setTopologyKeys(ctx, keys); err != nil && ctx.Err() == nil {
			slog.Warn("the CSINode's topology keys may be out of date", "error", err)
		}
	}
	_, err := c.nodes.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, item any) { update(item) }})
	return err
}

// setTopologyKeys writes the CSINode itself. Registering again would do it too, but takes seconds, in which
// mounts fail and the provisioner remembers the old keys for every claim that it meets.
func (c *Cluster) setTopologyKeys(ctx context.Context, keys sets.Set[string]) error {
	isOurs := func(d storagev1.CSINodeDriver) bool { return d.Name == faults.DriverName }
	anyError := func(error) bool { return true }
	// The API server lets an entry be removed and added, but not changed.
	var removed *storagev1.CSINodeDriver
	return retry.OnError(retry.DefaultBackoff, anyError, func() error {
		node, err := c.csiNodes.Get(ctx, c.node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(node.Spec.Drivers, isOurs); i >= 0 {
			entry := node.Spec.Drivers[i]
			if sets.New(entry.TopologyKeys...).Equal(keys) {
				return nil
			}
			removed, node.Spec.Drivers = &entry, slices.Delete(node.Spec.Drivers, i, i+1)
			if node, err = c.csiNodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		if removed == nil {
			return nil // The driver is not registered, and will report its keys when it is.
		}
		removed.TopologyKeys = sets.List(keys)
		node.Spec.Drivers = append(node.Spec.Drivers, *removed)
		_, err = c.csiNodes.Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}
