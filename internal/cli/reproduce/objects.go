package reproduce

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/names"
)

// This file has the steps that create and delete objects.

var errNoVolumeYet = errors.New("no earlier step has seen the pod run")

func (p *Player) use(_ context.Context, step Step) error {
	p.pod = step.Argument
	return nil
}

func (p *Player) createNamed(ctx context.Context, step Step) error {
	object, err := p.example.Object(step.Argument)
	if err != nil {
		return err
	}
	return p.box.Create(ctx, object)
}

func (p *Player) deletePod(ctx context.Context, _ Step) error {
	return p.box.Kube.CoreV1().Pods(p.box.Namespace).Delete(ctx, p.pod, metav1.DeleteOptions{})
}

// createPod waits for the deleted pod to go, and creates it again on the same node.
func (p *Player) createPod(ctx context.Context, _ Step) error {
	pod, err := p.example.Object("pod/" + p.pod)
	if err != nil {
		return err
	}
	if err := p.box.WaitGone(ctx, pod); err != nil {
		return err
	}
	if p.node == "" {
		return p.box.Create(ctx, pod)
	}
	nodes, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{p.node}}},
		}}},
	})
	if err != nil {
		return err
	}
	pod = pod.DeepCopy()
	if err := unstructured.SetNestedMap(pod.Object, nodes, "spec", "affinity", "nodeAffinity"); err != nil {
		return err
	}
	return p.box.Create(ctx, pod)
}

func (p *Player) replacePod(ctx context.Context, step Step) error {
	return p.inOrder(ctx, step, p.deletePod, p.createPod)
}

// reattach makes the next pod go through attach and stage, which kubelet may
// skip for a pod that follows at once.
func (p *Player) reattach(ctx context.Context, step Step) error {
	return p.inOrder(ctx, step, p.deletePod, p.detached, p.createPod)
}

func (p *Player) needsSecondNode(ctx context.Context, _ Step) error {
	registered, err := p.box.Kube.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, csiNode := range registered.Items {
		if csiNode.Name == p.node || !names.HasDriver(&csiNode) {
			continue
		}
		node, err := p.box.Kube.CoreV1().Nodes().Get(ctx, csiNode.Name, metav1.GetOptions{})
		if err != nil || takesAnyPod(node) {
			return err
		}
	}
	return &UnsuitableError{Needs: "a second node that runs the driver, and has no taint that keeps pods off"}
}

// takesAnyPod is false for most control planes, which run the driver all the same.
func takesAnyPod(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule
	})
}

func (p *Player) deleteClaim(ctx context.Context, _ Step) error {
	if err := p.box.Delete(ctx, p.example.Claim); err != nil {
		return err
	}
	return p.box.WaitGone(ctx, p.example.Claim)
}

func (p *Player) replaceClaim(ctx context.Context, step Step) error {
	createClaim := func(ctx context.Context, _ Step) error { return p.box.Create(ctx, withoutRules(p.example.Claim)) }
	return p.inOrder(ctx, step, p.deletePod, p.deleteClaim, createClaim, p.createPod)
}

func (p *Player) expand(ctx context.Context, step Step) error {
	patch := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":%q}}}}`, step.Argument)
	_, err := p.box.Kube.CoreV1().PersistentVolumeClaims(p.box.Namespace).
		Patch(ctx, p.example.Claim.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (p *Player) detached(ctx context.Context, _ Step) error {
	if p.volume == "" {
		return errNoVolumeYet
	}
	return p.box.WaitDetached(ctx, p.volume)
}

func (p *Player) deleted(ctx context.Context, _ Step) error {
	if err := p.box.WaitVolumesDeleted(ctx); err != nil {
		return err
	}
	p.found("healed: the volume is deleted")
	return nil
}

func (*Player) inOrder(ctx context.Context, step Step, parts ...func(context.Context, Step) error) error {
	for _, part := range parts {
		if err := part(ctx, step); err != nil {
			return err
		}
	}
	return nil
}
