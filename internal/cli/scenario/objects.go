package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// This file creates the objects that a scenario brings along.

// FindObject finds one by a reference such as pod/app or pvc/data.
func FindObject(objects []*unstructured.Unstructured, reference string) (*unstructured.Unstructured, error) {
	kind, name, _ := strings.Cut(reference, "/")
	if kind == "pvc" {
		kind = string(faults.FromClaim)
	}
	for _, object := range objects {
		if strings.EqualFold(object.GetKind(), kind) && object.GetName() == name {
			return object, nil
		}
	}
	return nil, fmt.Errorf("the file has no object %.64q: write KIND/NAME", reference)
}

// createObjects creates the scenario's, but for those that a step creates.
func (p *player) createObjects(ctx context.Context) error {
	for _, object := range p.job.Objects {
		if !p.box.Serves(object) {
			return &UnsuitableError{Needs: "the kind " + object.GetKind() + " (install its CRD and controller)"}
		}
	}
	for _, object := range p.job.Objects {
		createdLater := slices.ContainsFunc(p.job.Steps, func(step Step) bool {
			named, _ := FindObject(p.job.Objects, step.Argument)
			return step.Verb == Create && named == object
		})
		if createdLater {
			continue
		}
		if err := p.createObject(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) create(ctx context.Context, step Step) error {
	object, err := FindObject(p.job.Objects, step.Argument)
	if err != nil {
		return err
	}
	return p.createObject(ctx, object)
}

// createObject takes the rules that a claim comes with as injected, so that they must fire and are healed.
func (p *player) createObject(ctx context.Context, object *unstructured.Unstructured) error {
	if object.GetKind() == string(faults.FromClaim) {
		list, _ := faults.ParseList(object.GetAnnotations()[faults.RulesKey]) // The driver reports invalid ones.
		for _, rule := range list.Rules {
			p.injections = append(p.injections, &injection{target: faulttest.Claim(p.box.Namespace, object.GetName()), rule: rule, claim: object.GetName()})
		}
	}
	object = object.DeepCopy()
	// A StorageClass has no namespace, so it gets that in its name: two runs on one cluster must not share it.
	if object.GetKind() == "StorageClass" {
		object.SetName(p.box.Namespace + "-" + object.GetName())
	}
	p.usePrivateClasses(object.Object)
	return p.box.Create(ctx, object)
}

// usePrivateClasses renames the scenario's own classes wherever a part of an object names one.
func (p *player) usePrivateClasses(part any) {
	switch part := part.(type) {
	case []any:
		for _, item := range part {
			p.usePrivateClasses(item)
		}
	case map[string]any:
		class, _ := part["storageClassName"].(string)
		if _, err := FindObject(p.job.Objects, "StorageClass/"+class); err == nil {
			part["storageClassName"] = p.box.Namespace + "-" + class
		}
		for _, value := range part {
			p.usePrivateClasses(value)
		}
	}
}

func (p *player) needsSecondNode(ctx context.Context, step Step) error {
	pod, err := p.pod(ctx, step)
	if err != nil {
		return err
	}
	return checkSecondNode(ctx, p.box.Kube, pod.Spec.NodeName)
}

func checkSecondNode(ctx context.Context, kube kubernetes.Interface, first string) error {
	registered, err := kube.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, csiNode := range registered.Items {
		if csiNode.Name == first || !names.HasDriver(&csiNode) {
			continue
		}
		node, err := kube.CoreV1().Nodes().Get(ctx, csiNode.Name, metav1.GetOptions{})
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
