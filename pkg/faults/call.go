package faults

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

// Target returns the path that a publish or an unpublish names.
func (c *Call) Target() string { return PathOf(c.Request) }

// skip answers OK without doing the work.
func (c *Call) skip() (proto.Message, error) {
	switch r := c.Request.(type) {
	case *csi.ControllerExpandVolumeRequest:
		return &csi.ControllerExpandVolumeResponse{
			CapacityBytes:         r.GetCapacityRange().GetRequiredBytes(),
			NodeExpansionRequired: true,
		}, nil
	case *csi.NodeExpandVolumeRequest:
		return &csi.NodeExpandVolumeResponse{CapacityBytes: r.GetCapacityRange().GetRequiredBytes()}, nil
	}
	return c.RPC.NewResponse(), nil
}

// newTarget is CallHooks.When for a publish that is not a repeat.
func newTarget(c *Call) bool { return !knownTarget(c) }

// knownTarget is CallHooks.When for an unpublish that has work to do.
func knownTarget(c *Call) bool { return slices.Contains(c.Volume.State.Targets(), c.Target()) }

// readyToStage is CallHooks.When for a stage that is about to mount the device.
func readyToStage(c *Call) bool {
	return c.Volume.State.Attached() && !c.Volume.State.Staged() && len(c.Volume.State.Targets()) == 0
}

// attached is CallHooks.When for a detach that has work to do.
func attached(c *Call) bool { return c.Volume.State.Attached() }

// skipWork is the Handler that answers OK and does nothing.
func skipWork(_ context.Context, c *Call) (proto.Message, error) { return c.skip() }
