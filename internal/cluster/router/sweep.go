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
		r.sweepParked(ctx)
	}, interval)
}

func (r *Router) sweepRecords(ctx context.Context) {
	unsettled, err := r.records.list(ctx, labels.Set{settledLabel: "false"})
	if err != nil {
		slog.Error("cannot list the owner records", "error", err)
	}
	for _, rec := range unsettled {
		r.tidy(rec.ID, r.settleJob(rec))
	}
}

func (r *Router) sweepParked(ctx context.Context) {
	// A silent node is swept when it is back.
	parked, _ := gather(ctx, r.directory.Names(), func(ctx context.Context, node string) ([]peer.Parked, error) {
		return peer.ListParked.Call(ctx, r.peers, r.directory.Find(node), peer.Empty{})
	})
	for node, copies := range parked {
		for _, parkedCopy := range copies {
			r.tidy(string(parkedCopy.ID), func(ctx context.Context) error { return r.judgeParked(ctx, node, parkedCopy) })
		}
	}
}

// tidy starts work in the background, unless the record is busy. The next sweep repeats what fails.
func (r *Router) tidy(id string, work func(context.Context) error) {
	r.jobs.start(id, "tidy", func(ctx context.Context) error {
		if err := work(ctx); err != nil {
			slog.Debug("cannot tidy up yet", "id", id, "error", err)
		}
		return nil
	})
}

// settleJob returns the job that deals with an unsettled record.
func (r *Router) settleJob(listed record) func(context.Context) error {
	return func(ctx context.Context) error {
		rec, err := r.records.get(ctx, listed.Kind, listed.ID)
		switch {
		case err != nil:
			return err
		case rec.Phase == ready:
			_, err = r.payDetach(ctx, rec)
			return err
		case rec.Phase == pending:
			if gone, err := r.isGone(ctx, rec.Requester); !gone {
				return err
			}
		}
		return r.collect(ctx, rec)
	}
}

// collect deletes a record and its data. The record is marked first, which fails if a create call has just confirmed it.
func (r *Router) collect(ctx context.Context, rec record) (err error) {
	if rec.Phase != deleted {
		if rec, err = r.bury(ctx, rec); err != nil {
			return err
		}
	}
	if err := r.discard(ctx, rec); err != nil {
		return err
	}
	slog.Info("collected what nobody wants", "id", rec.ID, "nodes", rec.holders())
	return r.forget(ctx, rec)
}

// judgeParked puts a parked copy into service or deletes it, as the record says.
func (r *Router) judgeParked(ctx context.Context, node string, parked peer.Parked) error {
	rec, err := r.records.get(ctx, volumeKind, string(parked.ID))
	switch {
	case isMissing(err):
		if exists, err := r.hasPersistentVolume(ctx, parked.Name); exists || err != nil {
			return err // The record was lost, not deleted.
		}
	case err != nil:
		return err
	case rec.Phase == deleted:
	case rec.Node == node && parked.Epoch >= rec.Epoch:
		return r.abandonMove(ctx, rec.ID)
	case parked.Epoch > rec.Epoch:
		return nil // The move is undecided until its source has been swept.
	}
	_, err = peer.DropParked.Call(ctx, r.peers, r.directory.Find(node), parked.Copy)
	return err
}
