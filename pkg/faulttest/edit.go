package faulttest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// fieldManager must not start with "kubectl", as a plugin's would: Flux undoes what those write.
const fieldManager = "faultcsi"

// edit changes the annotations of one object, where a nil value removes one. Every
// edit also writes a new revision, so one with no annotations asks for a fresh status.
type edit struct {
	object
	annotations map[string]*string
}

// plan works out edits from chains as they are now.
type plan func([]*chain) ([]edit, error)

// rewrite applies a plan's edits, and plans again if another writer came in between.
// It returns the targets that it changed.
func (r reader) rewrite(ctx context.Context, load loader, makeEdits plan) (changed []Target, err error) {
	err = r.await(ctx, load, func(chains []*chain) error {
		edits, err := makeEdits(chains)
		if err != nil {
			return err
		}
		var conflict atomic.Pointer[error]
		applied, err := each(edits, func(e edit) ([]Target, error) {
			switch err := r.apply(ctx, e); {
			case apierrors.IsConflict(err), apierrors.IsNotFound(err):
				conflict.Store(new(notYet("%s keeps changing: %w", e, err)))
				return nil, nil
			case err != nil:
				return nil, err
			}
			return []Target{e.Target}, nil
		})
		changed = append(changed, slices.Concat(applied...)...)
		if again := conflict.Load(); err == nil && again != nil {
			return *again
		}
		return advise(err)
	})
	return changed, err
}

// apply fails with a conflict if the object has changed since it was read.
func (r reader) apply(ctx context.Context, e edit) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = e.meta.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{faults.RevisionKey: new(rand.Text())}
	maps.Copy(patch.Metadata.Annotations, e.annotations)
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return r.kube.CoreV1().RESTClient().Patch(types.MergePatchType).NamespaceIfScoped(e.Namespace, e.Namespace != "").
		Resource(kindNames[e.Kind].resource).Name(e.Name).Param("fieldManager", fieldManager).Body(body).Do(ctx).Error()
}
