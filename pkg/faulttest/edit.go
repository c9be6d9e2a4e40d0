package faulttest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	concurrentEdits = 32
	// fieldManager must not start with "kubectl", as a plugin's would: Flux undoes what those write.
	fieldManager = "faultcsi"
)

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
		errs := make([]error, len(edits))
		var group errgroup.Group
		group.SetLimit(concurrentEdits)
		for i, e := range edits {
			group.Go(func() error {
				errs[i] = r.apply(ctx, e)
				return nil
			})
		}
		_ = group.Wait() // the errors are in errs
		var outcome error
		for i, err := range errs {
			switch {
			case err == nil:
				changed = append(changed, edits[i].Target)
			case apierrors.IsConflict(err), apierrors.IsNotFound(err):
				outcome = notYet("%s keeps changing: %w", edits[i], err)
			default:
				return advise(err)
			}
		}
		return outcome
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
	return r.core.Patch(types.MergePatchType).NamespaceIfScoped(e.Namespace, e.Namespace != "").
		Resource(kindNames[e.Kind].resource).Name(e.Name).Param("fieldManager", fieldManager).Body(body).Do(ctx).Error()
}
