package scenario

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// NamespaceVariable stands for the scenario's namespace in a step's target.
const NamespaceVariable = "$NAMESPACE"

// workload returns the application's claims, and the pods that have them.
func (p *player) workload(ctx context.Context) (all faulttest.Workload, _ error) {
	var targets []faulttest.Target
	for _, text := range p.job.Workload {
		target, err := faulttest.ParseTarget(p.box.Namespace, text)
		if err != nil {
			return all, err
		}
		targets = append(targets, target)
	}
	if p.job.Selector != "" {
		targets = append(targets, faulttest.Labelled(p.box.Namespace, p.job.Selector))
	}
	if len(targets) == 0 {
		targets = append(targets, faulttest.Namespace(p.box.Namespace))
	}
	for _, target := range targets {
		part, err := p.lookUp(ctx, target)
		if err != nil {
			return all, err
		}
		all.Claims, all.Pods = append(all.Claims, part.Claims...), append(all.Pods, part.Pods...)
		all.PassedOver = append(all.PassedOver, part.PassedOver...)
	}
	slices.SortFunc(all.Claims, func(a, b corev1.PersistentVolumeClaim) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(all.Pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	all.Claims = slices.CompactFunc(all.Claims, func(a, b corev1.PersistentVolumeClaim) bool { return a.Name == b.Name })
	all.Pods = slices.CompactFunc(all.Pods, func(a, b corev1.Pod) bool { return a.Name == b.Name })
	return all, nil
}

// lookUp refuses a target that reaches out of the scenario's namespace.
func (p *player) lookUp(ctx context.Context, target faulttest.Target) (faulttest.Workload, error) {
	workload, err := p.box.Faults.Workload(ctx, target)
	if err == nil && workload.Claims[0].Namespace != p.box.Namespace {
		err = fmt.Errorf("%s is not in namespace %s: choose its namespace with -n", target, p.box.Namespace)
	}
	return workload, err
}

// target reads a step's. With none, it stands for any claim.
func (p *player) target(step Step) (faulttest.Target, error) {
	if step.Target == "" {
		return faulttest.Claim(p.box.Namespace, "*"), nil
	}
	return faulttest.ParseTarget(p.box.Namespace, strings.ReplaceAll(step.Target, NamespaceVariable, p.box.Namespace))
}

// claims returns those that a step acts on.
func (p *player) claims(ctx context.Context, step Step) ([]corev1.PersistentVolumeClaim, error) {
	target, err := p.target(step)
	if err != nil {
		return nil, err
	}
	if target.Kind != faults.FromClaim || !strings.ContainsAny(target.Name, "*?[") {
		workload, err := p.lookUp(ctx, target)
		return workload.Claims, err
	}
	workload, err := p.workload(ctx)
	if err != nil {
		return nil, err
	}
	names := strings.Join(namesOf(workload.Claims), ", ")
	if step.Target == "" && len(workload.Claims) > 1 {
		return nil, fmt.Errorf("the application has the claims %s: choose one with the key target", names)
	}
	for _, claim := range workload.Claims {
		if matched, _ := path.Match(target.Name, claim.Name); matched {
			return []corev1.PersistentVolumeClaim{claim}, nil
		}
	}
	return nil, fmt.Errorf("%s matches none of the claims %s", target.Name, names)
}

// claim is claims for a step that can act on only one.
func (p *player) claim(ctx context.Context, step Step) (corev1.PersistentVolumeClaim, error) {
	claims, err := p.claims(ctx, step)
	if err == nil && len(claims) > 1 {
		err = fmt.Errorf("%s has the claims %s: choose one with the key target", step.Target, strings.Join(namesOf(claims), ", "))
	}
	if err != nil {
		return corev1.PersistentVolumeClaim{}, err
	}
	return claims[0], nil
}

// pod waits for the step's pod to run, or else for one that has one of the step's claims.
func (p *player) pod(ctx context.Context, step Step) (*corev1.Pod, error) {
	target, err := p.target(step)
	if err != nil {
		return nil, err
	}
	what, picks := target.String()+" to run", func(pod corev1.Pod) bool { return pod.Name == target.Name }
	if target.Kind != pods.Bare {
		claims, err := p.claims(ctx, step)
		if err != nil {
			return nil, err
		}
		what, picks = "a running pod that has pvc/"+claims[0].Name, func(pod corev1.Pod) bool { return usesAny(pod, namesOf(claims)) }
	}
	var found *corev1.Pod
	err = p.awaitPods(ctx, what, func(set podSet) bool {
		return slices.ContainsFunc(set, func(pod *corev1.Pod) bool {
			found = pod
			return pods.Running(*pod) && picks(*pod)
		})
	})
	return found, err
}

func namesOf(claims []corev1.PersistentVolumeClaim) (names []string) {
	for _, claim := range claims {
		names = append(names, claim.Name)
	}
	return names
}
