package router

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// current reads a record once the router's own work on it has ended.
func (r *Router) current(ctx context.Context, ref peer.Ref) (record, error) {
	if err := r.jobs.wait(ctx, ref); err != nil {
		return record{}, err
	}
	return r.records.get(ctx, ref)
}

// locate finds the record of something that a call names, and rebuilds it if it was lost.
func (r *Router) locate(ctx context.Context, ref peer.Ref) (record, error) {
	rec, err := r.current(ctx, ref)
	switch {
	case isMissing(err):
		return r.rebuild(ctx, ref)
	case err == nil && rec.Phase == deleted:
		return record{}, missingError{ref}
	}
	return rec, err
}

// beginCreate returns the record that a create call works under: the stored one, or a new pending one that is yet to be saved.
func (r *Router) beginCreate(ctx context.Context, ref peer.Ref, by requester) (record, error) {
	rec, err := r.current(ctx, ref)
	switch {
	case isMissing(err):
		return record{ID: ref.ID, Kind: ref.Kind, Phase: pending, Requester: by}, nil
	case err == nil && rec.Phase == deleted:
		return record{}, status.Errorf(codes.Aborted, "an earlier %s of this name is still being deleted", ref.Kind)
	}
	return rec, err
}

// placeOn points a pending record at a node. It stays where it is if an earlier
// attempt finished the work there.
func (r *Router) placeOn(ctx context.Context, rec record, node string) (record, error) {
	if rec.Phase != pending || rec.Node == node {
		return rec, nil
	}
	if rec.Node != "" && !r.directory.Deleted(rec.Node) {
		found, err := ask(ctx, r, rec.Node, r.inspect(rec.ref()))
		if err != nil || found.Exists {
			return rec, err
		}
		if err := r.deleteData(ctx, rec); err != nil {
			return record{}, err
		}
	}
	rec.Node = node
	return r.records.save(ctx, rec)
}

// confirm notes that a create call is about to be answered OK, which puts the record beyond the sweep's reach.
func (r *Router) confirm(ctx context.Context, rec record) error {
	if rec.Phase == ready {
		return nil
	}
	rec.Phase, rec.Requester = ready, requester{}
	_, err := r.records.save(ctx, rec)
	if !errors.Is(err, errConflict) {
		return err
	}
	latest, err := r.records.get(ctx, rec.ref())
	if isMissing(err) || latest.Phase == deleted {
		// The sweep deleted the record during the call, so nothing else knows what the call made.
		return cmp.Or(r.deleteData(ctx, rec), errConflict)
	}
	return errConflict
}
