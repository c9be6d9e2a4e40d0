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
	response, err := forward[csi.CreateSnapshotResponse](ctx, r, request, func() (_ peer.Route, err error) {
		var source record
		if rec, source, err = r.placeSnapshot(ctx, request); err != nil || source.Node == rec.Node {
			return r.routeTo(source), err
		}
		return r.through(ctx, rec.Node, rec.Source)
	})
	if err != nil {
		return nil, err
	}
	return response, r.confirm(ctx, rec)
}

// placeSnapshot also returns the volume's record, if the snapshot's place depended on it.
func (r *Router) placeSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (rec, source record, err error) {
	content := requester{Resource: snapshotContents, Name: request.GetParameters()[names.SnapshotContentKey]}
	rec, err = r.begin(ctx, snapshotKind, string(storage.SnapshotIDFor(request.GetName())), content)
	switch {
	case err != nil:
		return record{}, record{}, err
	case rec.Source != "" && rec.Source != request.GetSourceVolumeId():
		return record{}, record{}, status.Errorf(codes.AlreadyExists, "snapshot %s already exists, of volume %s", request.GetName(), rec.Source)
	case rec.Phase == ready:
		return rec, record{}, nil
	}
	rec.Source = request.GetSourceVolumeId()
	source, err = r.locate(ctx, volumeKind, rec.Source)
	switch {
	case isMissing(err) && rec.Node != "":
		return rec, record{}, nil // An earlier attempt may have finished before the volume went.
	case err == nil:
		rec, err = r.placeOn(ctx, rec, source.Node)
	}
	return rec, source, err
}

// GetSnapshot asks the snapshot's holder.
func (r *Router) GetSnapshot(ctx context.Context, request *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	return forward[csi.GetSnapshotResponse](ctx, r, request, r.toHolder(ctx, request.GetSnapshotId()))
}

// DeleteSnapshot deletes the snapshot on its holder, then the record.
func (r *Router) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, r.delete(ctx, snapshotKind, request.GetSnapshotId(), func(rec record, _ string) error {
		_, err := forward[csi.DeleteSnapshotResponse](ctx, r, request, r.toHolder(ctx, rec.ID))
		return err
	})
}

// toHolder plans the route to the node that holds a snapshot.
func (r *Router) toHolder(ctx context.Context, snapshotID string) func() (peer.Route, error) {
	return func() (peer.Route, error) {
		rec, err := r.locate(ctx, snapshotKind, snapshotID)
		if err != nil {
			return peer.Route{}, err
		}
		return r.through(ctx, rec.Node, rec.Source)
	}
}

// through makes the route to the holder of some snapshots by way of the nodes
// that own their source volumes now, because that is where those volumes' rules are.
func (r *Router) through(ctx context.Context, holder string, sourceIDs ...string) (peer.Route, error) {
	var sources []record
	for _, id := range sourceIDs {
		source, err := r.current(ctx, volumeKind, id)
		switch {
		case isMissing(err):
		case err != nil:
			return peer.Route{}, err
		case source.Phase != deleted && !r.directory.Deleted(source.Node):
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
