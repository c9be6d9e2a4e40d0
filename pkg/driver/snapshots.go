package driver

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/faultcsi/faultcsi/internal/storage"
)

func describeSnapshot(s *storage.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: string(s.ID), SourceVolumeId: string(s.Source), GroupSnapshotId: string(s.Group),
		SizeBytes: s.Size, CreationTime: timestamppb.New(s.Taken), ReadyToUse: true,
	}
}

func describeGroup(members []*storage.Snapshot) *csi.VolumeGroupSnapshot {
	group := &csi.VolumeGroupSnapshot{
		GroupSnapshotId: string(members[0].Group), CreationTime: timestamppb.New(members[0].Taken), ReadyToUse: true,
	}
	for _, member := range members {
		group.Snapshots = append(group.Snapshots, describeSnapshot(member))
	}
	return group
}

// CreateSnapshot implements csi.ControllerServer.
func (d *Driver) CreateSnapshot(_ context.Context, r *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	snapshot, err := d.store.CreateSnapshot(r.GetName(), storage.ParseID(r.GetSourceVolumeId()))
	if err != nil {
		return nil, err
	}
	return &csi.CreateSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

// GetSnapshot implements csi.ControllerServer.
func (d *Driver) GetSnapshot(_ context.Context, r *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	snapshot, err := d.store.Snapshot(storage.SnapshotID(r.GetSnapshotId()))
	if err != nil {
		return nil, err
	}
	return &csi.GetSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

// DeleteSnapshot implements csi.ControllerServer.
func (d *Driver) DeleteSnapshot(_ context.Context, r *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, d.store.DeleteSnapshot(storage.SnapshotID(r.GetSnapshotId()))
}

// CreateVolumeGroupSnapshot implements csi.GroupControllerServer.
func (d *Driver) CreateVolumeGroupSnapshot(ctx context.Context, r *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	return d.CreateGroupPart(ctx, r, nil)
}

// CreateGroupPart takes this node's part of a group snapshot. It calls barrier,
// unless that is nil, while the part's volumes are all paused, which lets other
// nodes pause theirs at the same instant.
func (d *Driver) CreateGroupPart(_ context.Context, r *csi.CreateVolumeGroupSnapshotRequest, barrier func() error) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	var sources []storage.ID
	for _, id := range r.GetSourceVolumeIds() {
		sources = append(sources, storage.ParseID(id))
	}
	members, err := d.store.CreateGroup(r.GetName(), sources, barrier)
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: describeGroup(members)}, nil
}

type groupRequest interface {
	GetGroupSnapshotId() string
	GetSnapshotIds() []string
}

// members returns a group's snapshots, if the caller's list, where it gives
// one, has them all.
func (d *Driver) members(r groupRequest) ([]*storage.Snapshot, error) {
	members := d.store.Group(storage.GroupID(r.GetGroupSnapshotId()))
	for _, member := range members {
		if named := r.GetSnapshotIds(); len(named) > 0 && !slices.Contains(named, string(member.ID)) {
			return nil, invalid("snapshot_ids leaves out %s, which is part of %s", member.ID, member.Group)
		}
	}
	return members, nil
}

// GetVolumeGroupSnapshot implements csi.GroupControllerServer.
func (d *Driver) GetVolumeGroupSnapshot(_ context.Context, r *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	members, err := d.members(r)
	if err != nil {
		return nil, err
	}
	if len(members) == 0 || len(members) != members[0].GroupSize {
		return nil, status.Errorf(codes.NotFound, "group snapshot %s does not exist", r.GetGroupSnapshotId())
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: describeGroup(members)}, nil
}

// DeleteVolumeGroupSnapshot implements csi.GroupControllerServer.
func (d *Driver) DeleteVolumeGroupSnapshot(_ context.Context, r *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	if _, err := d.members(r); err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, d.store.DeleteGroup(storage.GroupID(r.GetGroupSnapshotId()))
}
