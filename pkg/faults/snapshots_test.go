package faults

import "testing"

func TestSnapshotNotReadyHasNoEffectOnAnEmptyAnswer(t *testing.T) {
	for _, rpc := range []RPC{CreateSnapshot, GetSnapshot, ListSnapshots, CreateVolumeGroupSnapshot, GetVolumeGroupSnapshot} {
		call := &Call{RPC: rpc}
		denyReadiness(call, rpc.NewResponse())
		if !call.NoEffect {
			t.Errorf("an empty answer to %s counts as a firing", rpc)
		}
	}
}
