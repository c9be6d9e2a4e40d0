package router

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// bring makes a node the owner of a volume, with no detach owed.
func (r *Router) bring(ctx context.Context, id, node string) error {
	rec, err := r.records.get(ctx, volumeKind, id)
	switch {
	case err != nil:
	case rec.Node == node:
		// The new attach takes the place of the one that the node never let go of.
		rec.DetachOwed = false
		_, err = r.records.save(ctx, rec)
	default:
		if rec, err = r.payDetach(ctx, rec); err == nil {
			err = r.move(ctx, rec, node)
		}
	}
	return err
}

// move gives a volume to another node.
//
// Parking freezes the source's copy under the next epoch, and fetching makes an
// identical one at the destination. Neither is in service until the record
// names its node with that epoch. The record reaches that epoch just once,
// either here or in abandonMove, so just one of them ever is.
func (r *Router) move(ctx context.Context, rec record, to string) error {
	started := time.Now()
	source, destination := r.directory.Find(rec.Node), r.directory.Find(to)
	// The steps have no deadline, so a silent node is better found out here.
	if _, err := ask(ctx, r, peer.HasRoom, to, peer.Empty{}); err != nil {
		return err
	}
	if _, err := ask(ctx, r, peer.HasRoom, rec.Node, peer.Empty{}); err != nil {
		return blame(source, err)
	}
	if _, err := peer.Park.Call(ctx, r.peers, source, rec.copy()); err != nil {
		return blame(source, err)
	}
	rec.Node, rec.Epoch = to, rec.Epoch+1
	_, err := peer.Fetch.Call(ctx, r.peers, destination, peer.FetchRequest{Copy: rec.copy(), From: source})
	if err == nil {
		_, err = r.records.save(ctx, rec)
	}
	if err != nil {
		// If this fails too, the next call for the volume or the sweep does it.
		_ = r.abandonMove(ctx, rec.ID)
		return err
	}
	slog.Info("moved a volume", "volume", rec.ID, "from", source.Name, "to", to, "epoch", rec.Epoch, "took", time.Since(started))
	// The attach need not wait for the old copy to go, and the sweep makes up for a failure.
	go func() { _, _ = peer.DropParked.Call(ctx, r.peers, source, rec.copy()) }()
	_, err = peer.Wake.Call(ctx, r.peers, destination, rec.copy())
	return err
}

// blame says which node a volume is waiting for, since the attach was asked of another.
func blame(owner peer.Node, err error) error {
	if status.Code(err) != codes.Unavailable {
		return err
	}
	return status.Errorf(codes.Unavailable, "the volume's data is on node %s: %s", owner.Name, status.Convert(err).Message())
}

// abandonMove puts a volume back into service on its owner, if a move parked it and did not finish.
func (r *Router) abandonMove(ctx context.Context, id string) error {
	rec, err := r.records.get(ctx, volumeKind, id)
	if err != nil {
		return err
	}
	holding, err := ask(ctx, r, peer.Inspect, rec.Node, id)
	if err != nil || !holding.Parked {
		return err
	}
	if holding.Epoch == rec.Epoch+1 {
		rec.Epoch++
		if rec, err = r.records.save(ctx, rec); err != nil {
			return err
		}
		slog.Info("gave up a move", "volume", id, "node", rec.Node, "epoch", rec.Epoch)
	}
	_, err = ask(ctx, r, peer.Wake, rec.Node, rec.copy())
	return err
}

// payDetach does a detach that was granted while the node was away.
func (r *Router) payDetach(ctx context.Context, rec record) (record, error) {
	if !rec.DetachOwed {
		return rec, nil
	}
	if _, err := ask(ctx, r, peer.Detach, rec.Node, rec.copy()); err != nil {
		return record{}, blame(r.directory.Find(rec.Node), err)
	}
	rec.DetachOwed = false
	return r.records.save(ctx, rec)
}
