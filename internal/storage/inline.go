package storage

import (
	"context"
	"errors"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
)

// PublishInline does every step from creating to publishing, for a volume that
// is declared in a pod. The caller holds the lock of IDFor(spec.Name).
func (s *Store) PublishInline(ctx context.Context, spec Spec, target Target) error {
	v, err := s.Create(ctx, spec)
	if err != nil {
		return err
	}
	staging := v.mountPath(inlineMount)
	if err = v.Attach(spec.Access, false); err == nil {
		err = v.Stage(ctx, staging, spec.Access)
	}
	if err == nil {
		err = v.Publish(ctx, staging, target, spec.Access)
	}
	if err != nil && len(v.Targets()) == 0 {
		// Kubelet sends no unpublish after a publish that failed.
		return errors.Join(err, v.UnpublishInline(target.Path))
	}
	return err
}

// UnpublishInline undoes PublishInline. The volume is left as a reservation,
// with its rules, for the caller to delete.
func (v *Volume) UnpublishInline(target string) error {
	if err := v.Unpublish(target); err != nil {
		return err
	}
	staging := v.mountPath(inlineMount)
	if err := v.Unstage(staging); err != nil {
		return err
	}
	if err := v.Detach(); err != nil {
		return err
	}
	if err := errors.Join(removeIfThere(staging), removeIfThere(v.imagePath())); err != nil {
		return err
	}
	return v.forget(journal.SurvivesKill, func(s *State) { *s = State{Name: s.Name, Rules: s.Rules} })
}
