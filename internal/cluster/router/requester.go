package router

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/faultcsi/faultcsi/internal/names"
)

type resource string

const (
	claims            resource = "persistentvolumeclaims"
	persistentVolumes resource = "persistentvolumes"
	snapshotContents  resource = "volumesnapshotcontents"
	groupContents     resource = "volumegroupsnapshotcontents"
)

var apiGroups = map[resource]string{
	snapshotContents: "snapshot.storage.k8s.io",
	groupContents:    "groupsnapshot.storage.k8s.io",
}

// requester is the Kubernetes object that a create call was made for. A sidecar
// sends no delete after a create that failed, so the router watches for it to go.
type requester struct {
	Resource  resource `json:"resource"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name"`
	// Volume is the name of a claim's PersistentVolume.
	Volume string `json:"volume,omitempty"`
}

func claimOf(request *csi.CreateVolumeRequest) requester {
	parameters := request.GetParameters()
	return requester{claims, parameters[names.ClaimNamespaceKey], parameters[names.ClaimKey], request.GetName()}
}

// isGone reports whether nothing can want the creation any more. That is never known of a caller who named no object.
func (r *Router) isGone(ctx context.Context, by requester) (bool, error) {
	if by.Name == "" {
		return false, nil
	}
	exists, err := r.exists(ctx, by)
	if err == nil && !exists && by.Volume != "" {
		exists, err = r.hasPersistentVolume(ctx, by.Volume)
	}
	return err == nil && !exists, err
}

func (r *Router) hasPersistentVolume(ctx context.Context, name string) (bool, error) {
	return r.exists(ctx, requester{Resource: persistentVolumes, Name: name})
}

func (r *Router) exists(ctx context.Context, by requester) (bool, error) {
	kind := schema.GroupVersionResource{Group: apiGroups[by.Resource], Version: "v1", Resource: string(by.Resource)}
	object, err := r.objects.Resource(kind).Namespace(by.Namespace).Get(ctx, by.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return false, nil
	case err != nil:
		return false, status.Errorf(codes.Unavailable, "look for %s/%s: %v", by.Resource, by.Name, err)
	}
	// A new claim of the same name is another volume's.
	uid, named := strings.CutPrefix(by.Volume, names.VolumePrefix)
	return !named || uid == string(object.UID), nil
}
