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

// CreateVolumeGroupSnapshot has every owner take its share of the group at the same instant.
// The snapshotter also repeats the call for a group that exists, to learn whether it is ready.
func (r *Router) CreateVolumeGroupSnapshot(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	// The shares meet, so none can be sent again alone.
	return follow(ctx, r, func() (*csi.CreateVolumeGroupSnapshotResponse, error) { return r.takeGroup(ctx, request) })
}

func (r *Router) takeGroup(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	content := requester{Resource: groupContents, Name: request.GetParameters()[names.GroupContentKey]}
	rec, err := r.begin(ctx, groupKind, string(storage.GroupIDFor(request.GetName())), content)
	sources := sets.New(request.GetSourceVolumeIds()...)
	var routes map[string]peer.Route
	switch {
	case err != nil:
	case rec.Phase == pending:
		rec, routes, err = r.placeGroup(ctx, rec, sets.List(sources))
	case sources.Equal(sets.New(slices.Concat(slices.Collect(maps.Values(rec.Shares))...)...)):
		routes, err = r.routesToShares(ctx, rec)
	default:
		err = status.Errorf(codes.AlreadyExists, "group snapshot %q exists, and is of other volumes", request.GetName())
	}
	if err != nil {
		return nil, err
	}
	group, err := joinShares(ctx, rec, func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error) {
		share := proto.CloneOf(request)
		share.SourceVolumeIds = rec.Shares[holder]
		response, err := send[csi.CreateVolumeGroupSnapshotResponse](ctx, r, share, routes[holder])
		return response.GetGroupSnapshot(), err
	})
	if err == nil && rec.Phase == pending {
		err = r.recordMembers(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: group}, r.confirm(ctx, rec)
}

// placeGroup gives each owner its share, and plans the routes on which the owners meet.
func (r *Router) placeGroup(ctx context.Context, rec record, sourceIDs []string) (_ record, _ map[string]peer.Route, err error) {
	var sources []record
	shares := map[string][]string{}
	for _, id := range sourceIDs {
		source, err := r.locate(ctx, volumeKind, id)
		if err != nil {
			return record{}, nil, err
		}
		shares[source.Node] = append(shares[source.Node], id)
		sources = append(sources, source)
	}
	if rec.version != "" {
		if rec, err = r.undoAttempt(ctx, rec); err != nil {
			return record{}, nil, err
		}
	}
	rec.Shares = shares
	meeting := peer.Meeting{Host: r.directory.Find(rec.holders()[0]), Name: rand.Text(), Members: rec.holders()}
	routes := map[string]peer.Route{}
	for _, hop := range r.hopsFor(sources) {
		routes[hop.Node.Name] = peer.Route{Hops: []peer.Hop{hop}, Meeting: meeting}
	}
	rec, err = r.records.save(ctx, rec)
	return rec, routes, err
}

// routesToShares plans the route to each holder of a group that exists.
func (r *Router) routesToShares(ctx context.Context, group record) (_ map[string]peer.Route, err error) {
	routes := map[string]peer.Route{}
	for _, holder := range group.holders() {
		if routes[holder], err = r.toShare(ctx, group, holder)(); err != nil {
			return nil, err
		}
	}
	return routes, nil
}

// undoAttempt removes what an earlier attempt made, since shares from two attempts would be of two instants.
func (r *Router) undoAttempt(ctx context.Context, group record) (_ record, err error) {
	// Changing the record first keeps an attempt that is still running from confirming it.
	group.Epoch++
	if group, err = r.records.save(ctx, group); err != nil {
		return record{}, err
	}
	if err := r.discard(ctx, group); err != nil {
		return record{}, err
	}
	return group, r.forgetMembers(ctx, group)
}

func (r *Router) recordMembers(ctx context.Context, group record) error {
	for _, member := range group.members() {
		if _, err := r.records.save(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// GetVolumeGroupSnapshot joins the answers of the group's holders.
func (r *Router) GetVolumeGroupSnapshot(ctx context.Context, request *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	rec, err := r.locate(ctx, groupKind, request.GetGroupSnapshotId())
	if err != nil {
		return nil, err
	}
	group, err := joinShares(ctx, rec, func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error) {
		response, err := forward[csi.GetVolumeGroupSnapshotResponse](ctx, r, request, r.toShare(ctx, rec, holder))
		return response.GetGroupSnapshot(), err
	})
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: group}, err
}

// DeleteVolumeGroupSnapshot deletes each share on its holder, then the records.
func (r *Router) DeleteVolumeGroupSnapshot(ctx context.Context, request *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	return &csi.DeleteVolumeGroupSnapshotResponse{}, r.delete(ctx, groupKind, request.GetGroupSnapshotId(), func(rec record, holder string) error {
		_, err := forward[csi.DeleteVolumeGroupSnapshotResponse](ctx, r, request, r.toShare(ctx, rec, holder))
		return err
	})
}

func (r *Router) toShare(ctx context.Context, group record, holder string) func() (peer.Route, error) {
	return func() (peer.Route, error) { return r.through(ctx, holder, group.Shares[holder]...) }
}

// joinShares asks all the group's holders at once, and makes one group of their
// answers. The first failure cancels the rest, which may be waiting for that node.
func joinShares(ctx context.Context, rec record, shareOn func(ctx context.Context, holder string) (*csi.VolumeGroupSnapshot, error)) (*csi.VolumeGroupSnapshot, error) {
	calls, ctx := errgroup.WithContext(ctx)
	shares := make([]*csi.VolumeGroupSnapshot, len(rec.Shares))
	for i, holder := range rec.holders() {
		calls.Go(func() (err error) {
			shares[i], err = shareOn(ctx, holder)
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	group := &csi.VolumeGroupSnapshot{GroupSnapshotId: rec.ID, CreationTime: shares[0].GetCreationTime(), ReadyToUse: true}
	for _, share := range shares {
		group.Snapshots = append(group.Snapshots, share.GetSnapshots()...)
		group.ReadyToUse = group.ReadyToUse && share.GetReadyToUse()
	}
	return group, nil
}
