package router

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// rebuild makes a lost record from what the nodes hold. Records go with the
// namespace when the manifests are deleted and applied again; the data does not.
func (r *Router) rebuild(ctx context.Context, of kind, id string) (record, error) {
	nodes := r.directory.Names()
	if len(nodes) == 0 {
		return record{}, errNoNodes
	}
	holdings, unanswered := gather(ctx, nodes, func(ctx context.Context, node string) (peer.Holding, error) {
		return peer.Inspect.Call(ctx, r.peers, r.directory.Find(node), id)
	})
	rec := record{ID: id, Kind: of, Phase: ready, Shares: map[string][]string{}}
	var newest peer.Holding
	for node, holding := range holdings {
		switch {
		case of == volumeKind && len(holding.Sources) == 0 && supersedes(holding, newest):
			rec.Node, rec.Epoch, newest = node, holding.Epoch, holding
		case of == snapshotKind && len(holding.Sources) == 1:
			rec.Node, rec.Source = node, holding.Sources[0]
		case of == groupKind && len(holding.Sources) > 0:
			rec.Shares[node] = holding.Sources
		}
	}
	switch {
	case unanswered != nil && (rec.Node == "" || newest.Parked): // That node may have a newer copy.
		return record{}, unanswered
	case rec.Node == "" && len(rec.Shares) == 0:
		return record{}, missingError{of, id}
	case newest.Parked:
		// Either a move was cut off, or this is what one left of a volume that has since been deleted.
		if wanted, err := r.hasPersistentVolume(ctx, newest.Name); !wanted {
			return record{}, cmp.Or[error](err, missingError{of, id})
		}
		if unserved := r.directory.Unserved(); len(unserved) > 0 {
			return record{}, status.Errorf(codes.Unavailable, "the volume's newest copy may be on node %s, where the driver is not running", slices.Min(unserved))
		}
	}
	slog.Info("rebuilding a lost owner record", "id", id, "nodes", rec.holders())
	return r.records.save(ctx, rec)
}

// supersedes reports whether a copy of a volume is newer than another. Of two
// with one epoch, only the one in service can have been written to.
func supersedes(one, other peer.Holding) bool {
	return one.Held && (!other.Held || one.Epoch > other.Epoch || one.Epoch == other.Epoch && !one.Parked)
}
