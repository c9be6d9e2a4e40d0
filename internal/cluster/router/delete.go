package router

import (
	"context"
	"log/slog"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// A delete has up to three steps, always in this order: mark the record as
// deleted, delete the data on the nodes, and delete the record. So there is
// never data that no record leads to.

// serveDelete answers a CSI delete call. It runs deleteOn for each node that
// holds a part of the thing. The part on a removed node is left to the sweep.
func (r *Router) serveDelete(ctx context.Context, ref peer.Ref, deleteOn func(rec record, holder string) error) error {
	rec, err := r.locate(ctx, ref)
	if isMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	complete := true
	for _, holder := range rec.holders() {
		if r.isRemoved(ctx, holder) {
			complete = false
			continue
		}
		if err := deleteOn(rec, holder); err != nil {
			return err
		}
	}
	// Read again: deleteOn may have finished a deferred detach or abandoned a move.
	latest, err := r.current(ctx, ref)
	switch {
	case isMissing(err):
		return nil
	case err != nil:
		return err
	case latest.Node != rec.Node:
		return errConflict
	case !complete:
		_, err = r.markDeleted(ctx, latest)
		return err
	}
	return r.deleteRecord(ctx, latest)
}

// isRemoved reports whether a node has left the cluster, so that a delete need not wait for it.
func (r *Router) isRemoved(ctx context.Context, node string) bool {
	return r.directory.Deleted(node) && !r.answers(ctx, node)
}

// deleteUnwanted deletes what no CSI call will come to delete. Marking the
// record fails if a create call has just confirmed it, and then nothing is deleted.
func (r *Router) deleteUnwanted(ctx context.Context, rec record) error {
	rec, err := r.markDeleted(ctx, rec)
	if err != nil {
		return err
	}
	if err := r.deleteData(ctx, rec); err != nil {
		return err
	}
	slog.Info("deleted what nobody wants", "id", rec.ID, "nodes", rec.holders())
	return r.deleteRecord(ctx, rec)
}

// markDeleted hides a record from calls, and leaves it to the sweep until its nodes have deleted the data.
func (r *Router) markDeleted(ctx context.Context, rec record) (record, error) {
	if rec.Phase == deleted {
		return rec, nil
	}
	rec.Phase = deleted
	return r.records.save(ctx, rec)
}

// deleteData deletes what the nodes hold under the record's ID. No rule applies.
func (r *Router) deleteData(ctx context.Context, rec record) error {
	for _, node := range rec.holders() {
		if err := r.peers.DeleteData(ctx, r.directory.Find(node), rec.ref()); err != nil {
			return err
		}
	}
	return nil
}

// deleteRecord deletes a record, and with a group's those of its snapshots.
func (r *Router) deleteRecord(ctx context.Context, rec record) error {
	if err := r.deleteMemberRecords(ctx, rec); err != nil {
		return err
	}
	return r.records.delete(ctx, rec)
}

func (r *Router) deleteMemberRecords(ctx context.Context, group record) error {
	for _, member := range group.members() {
		stored, err := r.records.get(ctx, member.ref())
		if err == nil {
			err = r.records.delete(ctx, stored)
		}
		if err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}
