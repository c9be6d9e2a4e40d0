package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

var (
	snapshotAPI = schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}
	snapshots   = snapshotAPI.WithResource("volumesnapshots")
	contents    = snapshotAPI.WithResource("volumesnapshotcontents")
)

// Storage is what a namespace takes up, each as KIND/NAME. A volume or snapshot whose
// claim or VolumeSnapshot is gone goes by the name of what is left of it.
type Storage struct {
	Volumes, Attachments, Snapshots []string
	// Changing is set while Kubernetes is on its way to make or remove some of it.
	Changing bool
}

// Storage looks at the sandbox's.
func (s *Sandbox) Storage(ctx context.Context) (found Storage, _ error) {
	podList, podsErr := s.Kube.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{})
	claims, claimsErr := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).List(ctx, metav1.ListOptions{})
	attachments, attachmentsErr := s.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	volumes, volumesErr := s.Volumes(ctx)
	if err := errors.Join(podsErr, claimsErr, attachmentsErr, volumesErr); err != nil {
		return found, err
	}
	var inUse []string
	for _, pod := range podList.Items {
		if !pods.Finished(pod) {
			inUse = append(inUse, pods.Claims(pod)...)
		}
		starting := pod.Status.Phase == corev1.PodPending && pod.Spec.NodeName != ""
		found.Changing = found.Changing || len(pods.Claims(pod)) > 0 && (starting || pod.DeletionTimestamp != nil)
	}
	for _, claim := range claims.Items {
		found.add(&found.Volumes, "pvc/"+claim.Name, claim.DeletionTimestamp != nil)
	}
	for _, volume := range volumes {
		ref := volume.Spec.ClaimRef
		name, bound := "pvc/"+ref.Name, slices.ContainsFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool { return claim.UID == ref.UID })
		if !bound {
			name = fmt.Sprintf("pv/%s (of the deleted %s)", volume.Name, name)
			found.add(&found.Volumes, name, volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete)
		}
		for _, attachment := range attachments.Items {
			if ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "") == volume.Name {
				found.add(&found.Attachments, name+" on "+attachment.Spec.NodeName, !bound || !slices.Contains(inUse, ref.Name))
			}
		}
	}
	return found, s.addSnapshots(ctx, &found)
}

func (s *Storage) add(list *[]string, name string, going bool) {
	*list, s.Changing = append(*list, name), s.Changing || going
}

func (s *Sandbox) addSnapshots(ctx context.Context, found *Storage) error {
	list, err := s.Dynamic.Resource(snapshots).Namespace(s.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // The cluster has no snapshot CRDs.
		return nil
	} else if err != nil {
		return err
	}
	for _, snapshot := range list.Items {
		found.add(&found.Snapshots, "volumesnapshot/"+snapshot.GetName(), snapshot.GetDeletionTimestamp() != nil)
	}
	own, err := s.snapshotContents(ctx)
	for _, content := range own {
		owner := specOf(content, "volumeSnapshotRef", "uid")
		if !slices.ContainsFunc(list.Items, func(snapshot unstructured.Unstructured) bool { return string(snapshot.GetUID()) == owner }) {
			found.add(&found.Snapshots, "volumesnapshotcontent/"+content.GetName(), specOf(content, "deletionPolicy") == "Delete")
		}
	}
	return err
}

func specOf(object unstructured.Unstructured, fields ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, append([]string{"spec"}, fields...)...)
	return text
}

// snapshotContents returns those of the sandbox's snapshots, past and present.
func (s *Sandbox) snapshotContents(ctx context.Context) ([]unstructured.Unstructured, error) {
	list, err := s.Dynamic.Resource(contents).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(content unstructured.Unstructured) bool {
		return specOf(content, "volumeSnapshotRef", "namespace") != s.Namespace
	}), nil
}

// dropRetained makes the volumes and snapshots that faultcsi made for the sandbox go with it,
// whatever their policy. One that was there before and was only bound here stays.
func (s *Sandbox) dropRetained(ctx context.Context) error {
	volumes, err := s.Volumes(ctx)
	errs := []error{err}
	for _, volume := range volumes {
		madeHere := volume.Name == names.VolumePrefix+string(volume.Spec.ClaimRef.UID) && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == faults.DriverName
		if madeHere && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
			const patch = `{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`
			_, err := s.Kube.CoreV1().PersistentVolumes().Patch(ctx, volume.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			errs = append(errs, err)
		}
	}
	own, err := s.snapshotContents(ctx)
	if !apierrors.IsForbidden(err) { // Who may not list them cannot have changed their policy either.
		errs = append(errs, err)
	}
	for _, content := range own {
		madeHere := strings.HasSuffix(content.GetName(), "-"+specOf(content, "volumeSnapshotRef", "uid")) && specOf(content, "driver") == faults.DriverName
		if madeHere && specOf(content, "deletionPolicy") == "Retain" {
			const patch = `{"spec": {"deletionPolicy": "Delete"}}`
			_, err := s.Dynamic.Resource(contents).Patch(ctx, content.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			errs = append(errs, err, s.Dynamic.Resource(contents).Delete(ctx, content.GetName(), metav1.DeleteOptions{}))
		}
	}
	return errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...)
}
