package faults

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "snapshot-not-ready",
		Section:  Reported,
		Summary:  "Snapshots of the volume never become ready, so backup tools wait.",
		Symptom:  Symptom{ObjectStatus, "readyToUse: false"},
		Provoked: BySnapshot,
		Heals:    healsAtPoll,
		Call: &CallHooks{
			On:   on(CreateSnapshot, GetSnapshot, ListSnapshots, CreateVolumeGroupSnapshot, GetVolumeGroupSnapshot),
			Edit: denyReadiness,
		},
	})

	register(Fault{
		Name:        "empty-restore",
		Section:     Reported,
		Summary:     "A restore or clone into this claim skips the copy, and reports a blank volume as a success.",
		Symptom:     Symptom{Where: Nowhere},
		Provoked:    ByRestore,
		Healing:     WithNewClaim,
		Heals:       "Only with a new claim. The source is untouched.",
		Note:        "strikes only when the volume is created from a snapshot or another claim",
		Destructive: true,
		Call: &CallHooks{
			On:   on(CreateVolume),
			When: func(c *Call) bool { return c.Request.(*csi.CreateVolumeRequest).GetVolumeContentSource() != nil },
			Strike: func(ctx context.Context, c *Call) (proto.Message, error) {
				defer c.Volume.Disk.SkipCopy()()
				return c.Work(ctx)
			},
		},
	})
}

func denyReadiness(_ *Call, response proto.Message) {
	switch r := response.(type) {
	case interface{ GetSnapshot() *csi.Snapshot }:
		r.GetSnapshot().ReadyToUse = false
	case *csi.ListSnapshotsResponse:
		for _, entry := range r.GetEntries() {
			entry.Snapshot.ReadyToUse = false
		}
	case interface {
		GetGroupSnapshot() *csi.VolumeGroupSnapshot
	}:
		r.GetGroupSnapshot().ReadyToUse = false
		for _, member := range r.GetGroupSnapshot().GetSnapshots() {
			member.ReadyToUse = false
		}
	}
}
