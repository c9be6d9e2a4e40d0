package router

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/names"
)

// A volume follows its pod to any node, so it has no topology of its own. But a class
// with allowedTopologies stands in for zonal disks, and its volumes stay in their zone.

// places lists where a new volume may be, best first.
func places(requirement *csi.TopologyRequirement) []*csi.Topology {
	return slices.Concat(requirement.GetPreferred(), requirement.GetRequisite())
}

// nodesIn lists the driver's nodes in a place. No place means everywhere.
func (r *Router) nodesIn(place *csi.Topology) []string {
	if node := place.GetSegments()[names.TopologyKey]; node != "" {
		return []string{node}
	}
	return r.directory.Matching(place.GetSegments())
}

// allowedTopologies reads the restriction of the class that a volume is made for. The request does not
// tell: once the scheduler has chosen a node, it names that node, whether the class restricts or not.
func (r *Router) allowedTopologies(ctx context.Context, request *csi.CreateVolumeRequest) ([]corev1.TopologySelectorTerm, error) {
	by := claimOf(request)
	if by.Name == "" || request.GetAccessibilityRequirements() == nil {
		return nil, nil
	}
	class, err := r.classOf(ctx, by)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "read the class of claim %s/%s: %v", by.Namespace, by.Name, err)
	}
	return class.AllowedTopologies, nil
}

func (r *Router) classOf(ctx context.Context, by requester) (*storagev1.StorageClass, error) {
	claim, err := r.kube.CoreV1().PersistentVolumeClaims(by.Namespace).Get(ctx, by.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	name, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if !annotated && claim.Spec.StorageClassName != nil {
		name = *claim.Spec.StorageClassName
	}
	if name == "" {
		return &storagev1.StorageClass{}, nil
	}
	return r.kube.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
}

// zoneOf returns the one allowed zone that a new volume stays in, or nothing if its class allows any place.
// That is its owner's zone. A clone starts beside its source, which may be in none: it gets the best
// zone that has a node, and the first attach moves it there.
func (r *Router) zoneOf(owner string, requirement *csi.TopologyRequirement, allowed []corev1.TopologySelectorTerm) []*csi.Topology {
	var withOwner, withNodes, empty []*csi.Topology
	for _, place := range places(requirement) {
		switch nodes := r.nodesIn(place); {
		case slices.Contains(nodes, owner):
			withOwner = append(withOwner, place)
		case len(nodes) > 0:
			withNodes = append(withNodes, place)
		default:
			empty = append(empty, place)
		}
	}
	for _, place := range slices.Concat(withOwner, withNodes, empty) {
		for _, term := range allowed {
			if zone := widen(place, term); zone != nil {
				return []*csi.Topology{zone}
			}
		}
	}
	return nil
}

// widen keeps only those of a place's keys that a term speaks of, which turns a node into its zone.
// It returns nil if the term does not allow the place.
func widen(place *csi.Topology, term corev1.TopologySelectorTerm) *csi.Topology {
	segments := map[string]string{}
	for _, expression := range term.MatchLabelExpressions {
		value, has := place.GetSegments()[expression.Key]
		if !has || !slices.Contains(expression.Values, value) {
			return nil
		}
		segments[expression.Key] = value
	}
	if len(segments) == 0 {
		return nil
	}
	return &csi.Topology{Segments: segments}
}
