package engine

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// A fault can make the caller believe something that is not so: that a step was
// done when it was skipped, or that a mount failed when it was made. The caller
// will not ask again, so the engine owes it the call that makes its belief true.

// level orders the steps that set a volume up.
type level int

const (
	noLevel level = iota
	expandLevel
	attachLevel
	stageLevel
	publishLevel
	growLevel
)

// step is one thing about a volume that calls set up and tear down.
type step struct {
	Level level  `json:"level"`
	Path  string `json:"path,omitempty"`
}

func (s step) isMount() bool { return s.Level == stageLevel || s.Level == publishLevel }

// stepOf also reports whether the request tears the step down.
func stepOf(request proto.Message) (_ step, undoes bool) {
	switch r := request.(type) {
	case *csi.ControllerExpandVolumeRequest:
		return step{Level: expandLevel}, false
	case *csi.ControllerPublishVolumeRequest:
		return step{Level: attachLevel}, false
	case *csi.ControllerUnpublishVolumeRequest:
		return step{Level: attachLevel}, true
	case *csi.NodeStageVolumeRequest:
		return step{stageLevel, r.GetStagingTargetPath()}, false
	case *csi.NodeUnstageVolumeRequest:
		return step{stageLevel, r.GetStagingTargetPath()}, true
	case *csi.NodePublishVolumeRequest:
		return step{publishLevel, r.GetTargetPath()}, false
	case *csi.NodeUnpublishVolumeRequest:
		return step{publishLevel, r.GetTargetPath()}, true
	case *csi.NodeExpandVolumeRequest:
		return step{Level: growLevel}, false
	}
	return step{}, false
}

// debt is a request to carry out when its rule heals.
type debt struct {
	RPC     faults.RPC      `json:"rpc"`
	Request json.RawMessage `json:"request"`
	Step    step            `json:"step"`
	Undoes  bool            `json:"undoes,omitempty"`
}

func newDebt(request proto.Message) (d debt, err error) {
	stored := proto.Clone(request).ProtoReflect()
	if secrets := stored.Descriptor().Fields().ByName("secrets"); secrets != nil {
		stored.Clear(secrets)
	}
	if publish, ok := stored.Interface().(*csi.NodePublishVolumeRequest); ok {
		delete(publish.GetVolumeContext(), names.TokensKey)
	}
	d.RPC = faults.RPCOf(request)
	d.Step, d.Undoes = stepOf(request)
	d.Request, err = protojson.Marshal(stored.Interface())
	return d, err
}

// order puts teardown first, from the top, and then setup from the bottom.
func (d debt) order() int {
	if d.Undoes {
		return -int(d.Step.Level)
	}
	return int(d.Step.Level)
}

// cancelDebts drops what an OK to this request makes pointless or dangerous, and
// reports whether there was any. The caller holds the mutex.
func (s *subject) cancelDebts(request proto.Message) (changed bool) {
	done, undoes := stepOf(request)
	for _, r := range s.notes.Runs {
		before := len(r.Debts)
		r.Debts = slices.DeleteFunc(r.Debts, func(d debt) bool {
			stoodOnIt := undoes && !d.Undoes && d.Step.Level > done.Level && d.Step.Level != growLevel
			return d.Step == done || stoodOnIt
		})
		changed = changed || len(r.Debts) != before
	}
	return changed
}

func (s *subject) pay(ctx context.Context, r *run, d debt) error {
	request := d.RPC.NewRequest()
	if err := protojson.Unmarshal(d.Request, request); err != nil {
		return err
	}
	var err error
	if d.Step.Level == growLevel {
		// The pod that asked may have gone. What cannot grow now does at the next mount.
		if err = s.volume.GrowFilesystem(ctx); errors.Is(err, storage.ErrWrongState) {
			err = nil
		}
	} else {
		s.chooseLayer()
		err = s.engine.Perform(ctx, request)
	}
	if err != nil {
		return err
	}
	return s.edit(func() bool {
		r.Debts = slices.DeleteFunc(r.Debts, func(other debt) bool { return other.Step == d.Step })
		return true
	})
}

// isMounted reports whether a stage or publish step is done in the kernel.
func (s *subject) isMounted(at step) bool {
	if at.Level == stageLevel {
		return s.volume.Staged() && s.volume.State().Staging == at.Path
	}
	return at.Level == publishLevel && slices.Contains(s.volume.Targets(), at.Path)
}

// isFinal reports whether kubelet takes an error to mean that nothing was done.
func isFinal(err error) bool {
	return !slices.Contains([]codes.Code{
		codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted,
	}, status.Code(driver.Status(err)))
}

// account compares what the caller was told with what was done. The caller holds
// the volume's lock.
func (c *call) account(ctx context.Context, s *subject, wasMounted bool, result error) error {
	at, undoes := stepOf(c.request)
	if at.Level == noLevel || c.isForAnotherNode() {
		return nil
	}
	culprit := ledger{s, c.culprit.run}
	blamed := c.culprit.subject == s
	if result == nil {
		if err := s.edit(func() bool {
			settled := s.doubt(at, false)
			return s.cancelDebts(c.request) || settled
		}); err != nil || c.worked || !blamed {
			return err
		}
		if at.Level == publishLevel && !undoes {
			if err := s.volume.MarkBare(at.Path); err != nil {
				return err
			}
		}
		return culprit.Defer(c.request)
	}

	if !s.isMounted(at) {
		return nil
	}
	// A repeat of a mount that the caller was told it has does not shake its belief.
	if !undoes && wasMounted && !s.holds(func() bool { return slices.Contains(s.notes.Doubtful, at) }) {
		return nil
	}
	if err := s.edit(func() bool { return s.doubt(at, true) }); err != nil || undoes || !isFinal(result) {
		return err
	}
	var unmount proto.Message = &csi.NodeUnpublishVolumeRequest{VolumeId: string(s.id()), TargetPath: at.Path}
	if at.Level == stageLevel {
		unmount = &csi.NodeUnstageVolumeRequest{VolumeId: string(s.id()), StagingTargetPath: at.Path}
	}
	if !blamed {
		return c.engine.Perform(ctx, unmount) // No rule's healing will.
	}
	return culprit.Defer(unmount)
}

func (c *call) isForAnotherNode() bool {
	r, namesNode := c.request.(interface{ GetNodeId() string })
	return namesNode && r.GetNodeId() != "" && r.GetNodeId() != c.engine.Store.Node
}

// doubt records whether the caller is unsure of a mount, and reports whether
// that is news. The caller holds the mutex.
func (s *subject) doubt(at step, doubtful bool) bool {
	was := slices.Contains(s.notes.Doubtful, at)
	s.notes.Doubtful = slices.DeleteFunc(s.notes.Doubtful, func(other step) bool { return other == at || !s.isMounted(other) })
	if doubtful {
		s.notes.Doubtful = append(s.notes.Doubtful, at)
	}
	return was != doubtful
}
