package router

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// CreateVolumeGroupSnapshot has every owner take its part of the group at the same instant.
// The snapshotter also repeats the call for a group that exists, to learn whether it is ready.
func (r *Router) CreateVolumeGroupSnapshot(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	// The nodes wait for each other at a barrier, so a stale route means starting again on all of them.
	return followMoves(ctx, r, func() (*csi.CreateVolumeGroupSnapshotResponse, error) { return r.takeGroup(ctx, request) })
}

func (r *Router) takeGroup(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	rec, routes, err := r.planGroup(ctx, request)
	if err != nil {
		return nil, err
	}
	group, err := joinParts(ctx, rec, func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error) {
		part := proto.CloneOf(request)
		part.SourceVolumeIds = convertIDs[string](rec.Parts[holder])
		response, err := send[*csi.CreateVolumeGroupSnapshotResponse](ctx, r, part, routes[holder])
		return response.GetGroupSnapshot(), err
	})
	if err == nil && rec.Phase == pending {
		err = r.saveMemberRecords(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: group}, r.confirm(ctx, rec)
}

// planGroup returns the group's record, and the route to each node that has a part in it.
func (r *Router) planGroup(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (record, map[string]peer.Route, error) {
	content := requester{Resource: groupContents, Name: request.GetParameters()[names.GroupContentKey]}
	rec, err := r.beginCreate(ctx, peer.GroupRef(storage.GroupIDFor(request.GetName())), content)
	if err != nil {
		return record{}, nil, err
	}
	sources := sets.New(convertIDs[storage.ID](request.GetSourceVolumeIds())...)
	if rec.Phase == pending {
		return r.placeGroup(ctx, rec, sets.List(sources))
	}
	if !sources.Equal(sets.New(slices.Concat(slices.Collect(maps.Values(rec.Parts))...)...)) {
		return record{}, nil, status.Errorf(codes.AlreadyExists, "group snapshot %q exists, and is of other volumes", request.GetName())
	}
	routes := map[string]peer.Route{}
	for holder, part := range rec.Parts {
		routes[holder], err = r.routeViaSources(ctx, holder, part...)
		if err != nil {
			return record{}, nil, err
		}
	}
	return rec, routes, nil
}

// placeGroup gives each owner its part of a new attempt, and a route with the barrier that they all use.
func (r *Router) placeGroup(ctx context.Context, rec record, sourceIDs []storage.ID) (_ record, _ map[string]peer.Route, err error) {
	var sources []record
	parts := map[string][]storage.ID{}
	for _, id := range sourceIDs {
		source, err := r.locate(ctx, peer.VolumeRef(id))
		if err != nil {
			return record{}, nil, err
		}
		parts[source.Node] = append(parts[source.Node], id)
		sources = append(sources, source)
	}
	if rec.isStored() {
		rec, err = r.undoAttempt(ctx, rec)
		if err != nil {
			return record{}, nil, err
		}
	}
	rec.Parts = parts
	barrier := peer.Barrier{Host: r.directory.Find(rec.holders()[0]), Name: rand.Text(), Parties: rec.holders()}
	routes := map[string]peer.Route{}
	for _, hop := range r.hopsFor(sources) {
		routes[hop.Node.Name] = peer.Route{Hops: []peer.Hop{hop}, Barrier: barrier}
	}
	rec, err = r.records.save(ctx, rec)
	return rec, routes, err
}

// undoAttempt removes what an earlier attempt made, since parts from two attempts would be of two instants.
func (r *Router) undoAttempt(ctx context.Context, group record) (record, error) {
	// Changing the record first keeps an attempt that is still running from confirming it.
	group.Epoch++
	group, err := r.records.save(ctx, group)
	if err != nil {
		return record{}, err
	}
	if err := r.deleteData(ctx, group); err != nil {
		return record{}, err
	}
	return group, r.deleteMemberRecords(ctx, group)
}

func (r *Router) saveMemberRecords(ctx context.Context, group record) error {
	for _, member := range group.members() {
		if _, err := r.records.save(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// GetVolumeGroupSnapshot joins the answers of the group's holders.
func (r *Router) GetVolumeGroupSnapshot(ctx context.Context, request *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	rec, err := r.locate(ctx, groupIn(request))
	if err != nil {
		return nil, err
	}
	group, err := joinParts(ctx, rec, func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error) {
		response, err := forward[*csi.GetVolumeGroupSnapshotResponse](ctx, r, request, r.toPart(ctx, rec, holder))
		return response.GetGroupSnapshot(), err
	})
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: group}, err
}

// DeleteVolumeGroupSnapshot deletes each part on its holder, then the records.
func (r *Router) DeleteVolumeGroupSnapshot(ctx context.Context, request *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	return &csi.DeleteVolumeGroupSnapshotResponse{}, r.serveDelete(ctx, groupIn(request), func(rec record, holder string) error {
		_, err := forward[*csi.DeleteVolumeGroupSnapshotResponse](ctx, r, request, r.toPart(ctx, rec, holder))
		return err
	})
}

// toPart plans the route to one holder of a group.
func (r *Router) toPart(ctx context.Context, group record, holder string) planner {
	return func() (peer.Route, error) { return r.routeViaSources(ctx, holder, group.Parts[holder]...) }
}

// joinParts asks all the group's holders at once, and makes one group of their
// answers. The first failure cancels the rest, which may be waiting for that node.
func joinParts(ctx context.Context, rec record, partOn func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error)) (*csi.VolumeGroupSnapshot, error) {
	calls, ctx := errgroup.WithContext(ctx)
	parts := make([]*csi.VolumeGroupSnapshot, len(rec.Parts))
	for i, holder := range rec.holders() {
		calls.Go(func() (err error) {
			parts[i], err = partOn(ctx, holder)
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	group := &csi.VolumeGroupSnapshot{GroupSnapshotId: rec.ID, CreationTime: parts[0].GetCreationTime(), ReadyToUse: true}
	for _, part := range parts {
		group.Snapshots = append(group.Snapshots, part.GetSnapshots()...)
		group.ReadyToUse = group.ReadyToUse && part.GetReadyToUse()
	}
	return group, nil
}

func convertIDs[To, From ~string](ids []From) []To {
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}
