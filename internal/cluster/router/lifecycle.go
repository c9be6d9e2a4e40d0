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
func (r *Router) current(ctx context.Context, of kind, id string) (record, error) {
	if err := r.jobs.wait(ctx, id); err != nil {
		return record{}, err
	}
	return r.records.get(ctx, of, id)
}

// locate finds the record of something that a call names.
func (r *Router) locate(ctx context.Context, of kind, id string) (record, error) {
	rec, err := r.current(ctx, of, id)
	switch {
	case isMissing(err):
		return r.rebuild(ctx, of, id)
	case err == nil && rec.Phase == deleted:
		return record{}, missingError{of, id}
	}
	return rec, err
}

// begin returns the record that a create call works under: the stored one, or a new pending one that is yet to be saved.
func (r *Router) begin(ctx context.Context, of kind, id string, by requester) (record, error) {
	rec, err := r.current(ctx, of, id)
	switch {
	case isMissing(err):
		return record{ID: id, Kind: of, Phase: pending, Requester: by}, nil
	case err == nil && rec.Phase == deleted:
		return record{}, status.Errorf(codes.Aborted, "an earlier %s of this name is still being deleted", of)
	}
	return rec, err
}

// placeOn points a pending record at the node that has its source. It stays
// where it is if an earlier attempt finished the work there.
func (r *Router) placeOn(ctx context.Context, rec record, node string) (record, error) {
	if rec.Phase != pending || rec.Node == node {
		return rec, nil
	}
	if rec.Node != "" && !r.directory.Deleted(rec.Node) {
		holding, err := ask(ctx, r, peer.Inspect, rec.Node, rec.ID)
		if err != nil || holding.Held {
			return rec, err
		}
		if err := r.discard(ctx, rec); err != nil {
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
	if latest, err := r.records.get(ctx, rec.Kind, rec.ID); isMissing(err) || latest.Phase == deleted {
		// The sweep collected the record during the call, so nothing else knows what the call made.
		return cmp.Or(r.discard(ctx, rec), errConflict)
	}
	return errConflict
}

// delete runs deleteOn for each node that holds part of something, then removes
// its record. The part on a deleted node is left to the sweep.
func (r *Router) delete(ctx context.Context, of kind, id string, deleteOn func(rec record, holder string) error) error {
	rec, err := r.locate(ctx, of, id)
	if isMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	complete := true
	for _, holder := range rec.holders() {
		if r.writtenOff(ctx, holder) {
			complete = false
		} else if err := deleteOn(rec, holder); err != nil {
			return err
		}
	}
	// Read again: deleteOn may have settled a debt or ended an unfinished move.
	latest, err := r.current(ctx, of, id)
	switch {
	case isMissing(err):
		return nil
	case err != nil:
		return err
	case latest.Node != rec.Node:
		return errConflict
	case !complete:
		_, err = r.bury(ctx, latest)
		return err
	}
	return r.forget(ctx, latest)
}

// writtenOff reports whether a node is gone for good, so that a delete need not wait for it.
func (r *Router) writtenOff(ctx context.Context, node string) bool {
	return r.directory.Deleted(node) && !r.answers(ctx, node)
}

// bury marks a record for the sweep, which deletes the data when its node is there.
func (r *Router) bury(ctx context.Context, rec record) (record, error) {
	rec.Phase = deleted
	return r.records.save(ctx, rec)
}

// discard deletes what the nodes hold under the record's ID, without meeting faults.
func (r *Router) discard(ctx context.Context, rec record) error {
	for _, node := range rec.holders() {
		if _, err := peer.Discard.Call(ctx, r.peers, r.directory.Find(node), rec.ID); err != nil {
			return err
		}
	}
	return nil
}

// forget removes a record, and with a group's those of its snapshots.
func (r *Router) forget(ctx context.Context, rec record) error {
	if err := r.forgetMembers(ctx, rec); err != nil {
		return err
	}
	return r.records.remove(ctx, rec)
}

func (r *Router) forgetMembers(ctx context.Context, group record) error {
	for _, member := range group.members() {
		stored, err := r.records.get(ctx, snapshotKind, member.ID)
		if err == nil {
			err = r.records.remove(ctx, stored)
		}
		if err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}
