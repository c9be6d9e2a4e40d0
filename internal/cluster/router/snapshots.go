package router

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// CreateSnapshot takes the snapshot on the volume's owner, where it then stays.
func (r *Router) CreateSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	var rec record
	response, err := forward[*csi.CreateSnapshotResponse](ctx, r, request, func() (route peer.Route, err error) {
		rec, route, err = r.placeSnapshot(ctx, request)
		return route, err
	})
	if err != nil {
		return nil, err
	}
	return response, r.confirm(ctx, rec)
}

// placeSnapshot returns the snapshot's record, and the route to the node that is to hold it.
func (r *Router) placeSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (record, peer.Route, error) {
	content := requester{Resource: snapshotContents, Name: request.GetParameters()[names.SnapshotContentKey]}
	rec, err := r.beginCreate(ctx, peer.SnapshotRef(storage.SnapshotIDFor(request.GetName())), content)
	if err != nil {
		return record{}, peer.Route{}, err
	}
	sourceID := storage.ID(request.GetSourceVolumeId())
	if rec.Source != "" && rec.Source != sourceID {
		return record{}, peer.Route{}, status.Errorf(codes.AlreadyExists, "snapshot %s already exists, of volume %s", request.GetName(), rec.Source)
	}
	rec.Source = sourceID
	if rec.Phase == pending {
		source, err := r.locate(ctx, peer.VolumeRef(sourceID))
		// If the volume has gone, an earlier attempt may have finished before it went.
		mayBeTaken := isMissing(err) && rec.isStored()
		if err == nil {
			rec, err = r.placeOn(ctx, rec, source.Node)
		}
		if !mayBeTaken && (err != nil || rec.Node == source.Node) {
			return rec, r.routeTo(source), err
		}
	}
	route, err := r.routeViaSources(ctx, rec.Node, sourceID)
	return rec, route, err
}

// GetSnapshot asks the snapshot's holder.
func (r *Router) GetSnapshot(ctx context.Context, request *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	return forward[*csi.GetSnapshotResponse](ctx, r, request, r.toHolder(ctx, snapshotIn(request)))
}

// DeleteSnapshot deletes the snapshot on its holder, then the record.
func (r *Router) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, r.serveDelete(ctx, snapshotIn(request), func(rec record, _ string) error {
		_, err := forward[*csi.DeleteSnapshotResponse](ctx, r, request, r.toHolder(ctx, rec.ref()))
		return err
	})
}

// toHolder plans the route to the node that holds a snapshot.
func (r *Router) toHolder(ctx context.Context, snapshot peer.Ref) planner {
	return func() (peer.Route, error) {
		rec, err := r.locate(ctx, snapshot)
		if err != nil {
			return peer.Route{}, err
		}
		return r.routeViaSources(ctx, rec.Node, rec.Source)
	}
}

// routeViaSources makes the route to the holder of some snapshots by way of the nodes
// that own their source volumes now, because that is where those volumes' rules are.
func (r *Router) routeViaSources(ctx context.Context, holder string, sourceIDs ...storage.ID) (peer.Route, error) {
	var sources []record
	for _, id := range sourceIDs {
		source, err := r.current(ctx, peer.VolumeRef(id))
		if isMissing(err) {
			continue
		}
		if err != nil {
			return peer.Route{}, err
		}
		if source.Phase != deleted && !r.directory.Deleted(source.Node) {
			sources = append(sources, source)
		}
	}
	hops, last := r.hopsFor(sources), peer.Hop{Node: r.directory.Find(holder)}
	if i := slices.IndexFunc(hops, func(hop peer.Hop) bool { return hop.Node.Name == holder }); i >= 0 {
		last = hops[i]
		hops = slices.Delete(hops, i, i+1)
	}
	return peer.Route{Hops: append(hops, last)}, nil
}

// hopsFor makes one hop for each node that owns some of the volumes.
func (r *Router) hopsFor(volumes []record) []peer.Hop {
	var hops []peer.Hop
	for _, owned := range volumes {
		i := slices.IndexFunc(hops, func(hop peer.Hop) bool { return hop.Node.Name == owned.Node })
		if i < 0 {
			i, hops = len(hops), append(hops, peer.Hop{Node: r.directory.Find(owned.Node)})
		}
		hops[i].Copies = append(hops[i].Copies, owned.copy())
	}
	return hops
}
