package kube

import (
	"context"
	"encoding/json"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// For implements engine.Cluster.
func (c *Cluster) For(ref engine.Ref) faults.Cluster { return volumeObjects{c, ref} }

// volumeObjects is the part of the cluster that one volume's faults may reach.
type volumeObjects struct {
	*Cluster
	ref engine.Ref
}

func (v volumeObjects) FindEndpoints(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := v.client.Endpoints(v.ref.Namespace).Get(ctx, name, metav1.GetOptions{})
	return err
}

func (v volumeObjects) MarkFailed(ctx context.Context, cause error) error {
	return v.movePhase(ctx, corev1.VolumeReleased, corev1.VolumeFailed, status.Convert(cause).Message())
}

func (v volumeObjects) UnmarkFailed(ctx context.Context) error {
	return v.movePhase(ctx, corev1.VolumeFailed, corev1.VolumeReleased, "")
}

func (v volumeObjects) movePhase(ctx context.Context, from, to corev1.PersistentVolumePhase, message string) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	volumes := v.client.PersistentVolumes()
	pv, err := volumes.Get(ctx, v.ref.PersistentVolume, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && pv.Status.Phase != from {
		return nil
	}
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]map[string]string{"status": {"phase": string(to), "message": message}})
	if err == nil {
		_, err = volumes.Patch(ctx, pv.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
