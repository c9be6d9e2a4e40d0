package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// obstacle is why the driver is not ready. The zero value means that it is.
type obstacle struct {
	cause string
	// final is set when waiting cannot help.
	final bool
}

func waiting(format string, args ...any) obstacle {
	return obstacle{cause: fmt.Sprintf(format, args...)}
}

func final(format string, args ...any) obstacle {
	return obstacle{cause: fmt.Sprintf(format, args...), final: true}
}

func (i *Installer) waitUntilReady(ctx context.Context, options Options) error {
	var last obstacle
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		found, err := i.findObstacle(ctx, options)
		switch {
		case err != nil && last.cause != "":
			return false, nil // A cause seen earlier says more than a request that was cut off.
		case err != nil:
			found = waiting("%v", err)
		case found.final:
			return false, errors.New(found.cause)
		}
		if summary, _, _ := strings.Cut(found.cause, "\n"); found != last && summary != "" {
			i.sayf("Waiting: %s", summary)
		}
		last = found
		return found == obstacle{}, nil
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("the driver is not ready: %s", last.cause)
	}
	return err
}

// findObstacle returns the most telling reason why the driver is not ready.
func (i *Installer) findObstacle(ctx context.Context, options Options) (obstacle, error) {
	pods, down, err := i.podsAndNodesDown(ctx)
	if err != nil {
		return obstacle{}, err
	}
	rollout, err := i.rolloutObstacle(ctx, pods, down)
	if err != nil {
		return obstacle{}, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || down.Has(pod.Spec.NodeName) })
	if rollout == (obstacle{}) {
		return i.registrationObstacle(ctx, pods, options)
	}
	events, err := i.kube.CoreV1().Events(names.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"})
	if err != nil {
		return obstacle{}, err
	}
	var first obstacle
	for _, pod := range pods {
		found := cmp.Or(containerObstacle(pod), eventObstacle(pod, events.Items))
		if found.final {
			return found, nil
		}
		first = cmp.Or(first, found)
	}
	for _, event := range events.Items {
		if event.Reason == "FailedCreate" && len(pods) < 2 {
			first = cmp.Or(first, waiting("%s cannot create its pods: %s", event.InvolvedObject.Name, event.Message))
		}
	}
	return cmp.Or(first, rollout), nil
}

func (i *Installer) rolloutObstacle(ctx context.Context, pods []corev1.Pod, down sets.Set[string]) (obstacle, error) {
	nodes, err := i.kube.AppsV1().DaemonSets(names.Namespace).Get(ctx, names.NodeDaemonSet, metav1.GetOptions{})
	if err != nil {
		return obstacle{}, err
	}
	deployments, err := i.kube.AppsV1().Deployments(names.Namespace).List(ctx, metav1.ListOptions{LabelSelector: names.PodSelector})
	if err != nil {
		return obstacle{}, err
	}
	if found := nodePodsObstacle(nodes, pods, down); found != (obstacle{}) {
		return found, nil
	}
	for _, deployment := range deployments.Items {
		status := deployment.Status
		if status.ObservedGeneration < deployment.Generation || status.Replicas != 1 || status.UpdatedReplicas != 1 || status.ReadyReplicas != 1 {
			return waiting("the pod of %s is not ready", deployment.Name), nil
		}
	}
	return obstacle{}, nil
}

// nodePodsObstacle counts the pods itself, since the DaemonSet's status cannot leave out the nodes that are down.
func nodePodsObstacle(nodes *appsv1.DaemonSet, pods []corev1.Pod, down sets.Set[string]) obstacle {
	excused, ready := sets.New[string](), 0
	for _, pod := range pods {
		current := pod.DeletionTimestamp == nil && pod.Labels["pod-template-generation"] == nodes.Annotations[appsv1.DeprecatedTemplateGeneration]
		isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if isNodePod(pod) && down.Has(pod.Spec.NodeName) {
			excused.Insert(pod.Spec.NodeName)
		} else if isNodePod(pod) && current && isReady {
			ready++
		}
	}
	switch wanted := int(nodes.Status.DesiredNumberScheduled) - excused.Len(); {
	case nodes.Status.ObservedGeneration < nodes.Generation:
		return waiting("Kubernetes has not created the pods yet")
	case wanted <= 0:
		return waiting("the cluster has no Linux node that is Ready")
	case ready < wanted:
		return waiting("%d of %d node pods are ready", ready, wanted)
	}
	return obstacle{}
}

// registrationObstacle checks what a running pod does not prove.
func (i *Installer) registrationObstacle(ctx context.Context, pods []corev1.Pod, options Options) (obstacle, error) {
	keys, err := i.kube.CoreV1().Secrets(names.Namespace).Get(ctx, names.PeerKeysSecret, metav1.GetOptions{})
	if err != nil || len(keys.Data) == 0 {
		return waiting("the router has not made the peer keys"), err
	}
	for _, pod := range pods {
		if !isNodePod(pod) {
			continue
		}
		node, err := i.kube.StorageV1().CSINodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if err != nil {
			return obstacle{}, err
		}
		if !names.HasDriver(node) {
			return i.whyUnregistered(ctx, node.Name, options)
		}
	}
	return obstacle{}, nil
}

func (i *Installer) whyUnregistered(ctx context.Context, name string, options Options) (obstacle, error) {
	node, err := i.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return obstacle{}, err
	}
	rules, _ := faults.Parse(node.Annotations[faults.RulesKey]) // Invalid text arms nothing.
	status, _ := faults.ParseStatus(node.Annotations[faults.StatusKey])
	for _, rule := range rules {
		isActive := func(r faults.RuleStatus) bool { return r.Rule == rule.String() && r.State == faults.Active }
		// The node-wide faults that strike no call are those that switch a part of the driver off.
		if rule.Fault.Damage != nil && slices.ContainsFunc(status.Rules, isActive) {
			return final("the Node %s has the rule %s, so kubelet cannot register the driver\nRun `faultcsi heal node/%[1]s`, then install again.", name, rule), nil
		}
	}
	return waiting("kubelet on %s has not registered the driver\nIf its directory is not %s, name it with --kubelet-dir.", name, options.KubeletDir), nil
}

func (i *Installer) podsAndNodesDown(ctx context.Context) ([]corev1.Pod, sets.Set[string], error) {
	pods, err := i.kube.CoreV1().Pods(names.Namespace).List(ctx, metav1.ListOptions{LabelSelector: names.PodSelector})
	if err != nil {
		return nil, nil, fmt.Errorf("list the driver's pods: %w", err)
	}
	down, err := i.nodesDown(ctx)
	return pods.Items, down, err
}

// stuckPods names the pods that have a container which is not running.
func (i *Installer) stuckPods(ctx context.Context) ([]string, error) {
	pods, down, err := i.podsAndNodesDown(ctx)
	var stuck []string
	for _, pod := range pods {
		if !down.Has(pod.Spec.NodeName) && (pod.Status.Phase == corev1.PodPending || containerObstacle(pod) != (obstacle{})) {
			stuck = append(stuck, pod.Name)
		}
	}
	return stuck, err
}

func containerObstacle(pod corev1.Pod) obstacle {
	var first obstacle
	for _, container := range pod.Status.ContainerStatuses {
		found := diagnose(pod.Spec.NodeName, container)
		if found.final {
			return found
		}
		first = cmp.Or(first, found)
	}
	return first
}

func diagnose(node string, container corev1.ContainerStatus) obstacle {
	state := cmp.Or(container.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	switch {
	case container.State.Running != nil:
	case state.Reason == "InvalidImageName":
		return final("%q is not a valid image name: %s", container.Image, state.Message)
	case strings.HasPrefix(state.Reason, "ErrImage") || state.Reason == "ImagePullBackOff":
		if strings.HasPrefix(container.Image, "localhost/") {
			return final("node %s does not have the image %s\nOn kind, k3d and minikube, install builds one if --image is left out. Elsewhere, push that of `make image` to a registry and name it with --image.", node, container.Image)
		}
		return waiting("node %s cannot pull the image %s\n%s", node, container.Image, state.Message)
	case strings.Contains(state.Message, "not a shared"):
		return final("the kubelet directory or the data directory on node %s is not a shared mount\nRun `mount --make-rshared /` on the node, then install again.\n%s", node, state.Message)
	case exit != nil:
		found := waiting("container %s on node %s exited with code %d\n%s", container.Name, node, exit.ExitCode, strings.TrimSpace(exit.Message))
		// A sidecar exits whenever the router does. The driver has no such excuse.
		found.final = container.Name == "driver" && container.RestartCount > 0
		return found
	case state.Message != "":
		return waiting("container %s on node %s: %s: %s", container.Name, node, state.Reason, state.Message)
	}
	return obstacle{}
}

// eventObstacle explains a pod that has not got as far as its containers.
func eventObstacle(pod corev1.Pod, warnings []corev1.Event) obstacle {
	var found obstacle
	for _, event := range warnings {
		switch {
		case event.InvolvedObject.UID != pod.UID || pod.Status.Phase != corev1.PodPending:
		case strings.Contains(event.Message, `volume "kubelet" : hostPath type check failed`):
			return final("node %s has no such kubelet directory\nName the right one with --kubelet-dir.\n%s", pod.Spec.NodeName, event.Message)
		default:
			found = waiting("pod %s: %s", pod.Name, event.Message)
		}
	}
	return found
}
