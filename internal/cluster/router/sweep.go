package router

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// Sweep finishes, every interval until ctx ends, what no call will come back
// for: creations that nobody wants any more, deletes and detaches granted
// without their node, and copies left by a move that was cut off.
func (r *Router) Sweep(ctx context.Context, interval time.Duration) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		r.sweepRecords(ctx)
		r.sweepParkedCopies(ctx)
	}, interval)
}

func (r *Router) sweepRecords(ctx context.Context) {
	unfinished, err := r.records.list(ctx, labels.Set{finishedLabel: "false"})
	if err != nil {
		slog.Error("cannot list the owner records", "error", err)
	}
	for _, rec := range unfinished {
		r.startSweepJob(rec.ref(), func(ctx context.Context) error { return r.sweepRecord(ctx, rec.ref()) })
	}
}

func (r *Router) sweepParkedCopies(ctx context.Context) {
	// A silent node is swept when it is back.
	byNode, _ := askAll(ctx, r, r.directory.Names(), r.peers.ListParked)
	for node, copies := range byNode {
		for _, parked := range copies {
			r.startSweepJob(peer.VolumeRef(parked.ID), func(ctx context.Context) error { return r.sweepParkedCopy(ctx, node, parked) })
		}
	}
}

// startSweepJob starts work in the background, unless the record is busy. The next sweep repeats what fails.
func (r *Router) startSweepJob(ref peer.Ref, work func(context.Context) error) {
	r.jobs.start(ref, "sweep", func(ctx context.Context) error {
		if err := work(ctx); err != nil {
			slog.Debug("leaving this to the next sweep", "id", ref.ID, "error", err)
		}
		return nil
	})
}

// sweepRecord does the work that a record is waiting for, if it can be done now.
func (r *Router) sweepRecord(ctx context.Context, ref peer.Ref) error {
	rec, err := r.records.get(ctx, ref)
	if err != nil {
		return err
	}
	if rec.Phase == ready {
		_, err = r.finishDetach(ctx, rec)
		return err
	}
	if rec.Phase == pending {
		if gone, err := r.isGone(ctx, rec.Requester); !gone {
			return err
		}
	}
	return r.deleteUnwanted(ctx, rec)
}

// sweepParkedCopy puts a parked copy into service or deletes it, as the record says.
func (r *Router) sweepParkedCopy(ctx context.Context, node string, parked peer.Parked) error {
	rec, err := r.records.get(ctx, peer.VolumeRef(parked.ID))
	switch {
	case isMissing(err):
		if exists, err := r.hasPersistentVolume(ctx, parked.Name); exists || err != nil {
			return err // The record was lost, not deleted.
		}
	case err != nil:
		return err
	case rec.Phase != deleted && rec.Node == node && parked.Epoch >= rec.Epoch:
		return r.abandonMove(ctx, rec.ref())
	case rec.Phase != deleted && parked.Epoch > rec.Epoch:
		return nil // The move is undecided until its source has been swept.
	}
	return r.peers.DropParked(ctx, r.directory.Find(node), parked.Copy)
}
