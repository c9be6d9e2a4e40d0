package trace

import (
	"fmt"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Disorder returns, for each of one volume's calls, how it breaks the order
// that the CSI specification demands, or "" if it does not.
//
// It trusts what the driver answered, as the callers do. History is bounded, so
// a step counts as missing only if the calls show that it was undone or never done.
func Disorder(calls []Call) []string {
	complaints := make([]string, len(calls))
	var h history
	for i, call := range calls {
		complaints[i] = h.judge(call)
		if call.Succeeded() {
			h.record(call)
		}
	}
	return complaints
}

// progress is what is known about a step that can be done and undone.
type progress int

const (
	unknown progress = iota
	undone
	done
)

type history struct {
	created progress
	// A volume has one owner at a time and an attach may be answered by either
	// end of a move, so nodes are not told apart.
	attached, staged progress
	published        map[string]bool // by target path
}

func (h *history) judge(call Call) string {
	switch call.RPC {
	case faults.ControllerPublishVolume:
		return complainIf(h.created == undone, "attach after delete")
	case faults.NodeStageVolume:
		return complainIf(h.attached == undone, "stage with no attach")
	case faults.NodePublishVolume:
		return complainIf(h.staged == undone, "publish with no stage")
	case faults.NodeUnstageVolume:
		return complainIf(len(h.published) > 0, fmt.Sprintf("unstage while published for %d pod(s)", len(h.published)))
	case faults.ControllerUnpublishVolume:
		return complainIf(h.staged == done, "detach while staged")
	case faults.DeleteVolume:
		return complainIf(h.attached == done, "delete while attached")
	}
	return ""
}

func complainIf(broken bool, complaint string) string {
	if broken {
		return complaint
	}
	return ""
}

func (h *history) record(call Call) {
	switch call.RPC {
	case faults.CreateVolume:
		if h.created != done { // else a retry, which changes nothing
			*h = history{created: done, attached: undone, staged: undone}
		}
	case faults.DeleteVolume:
		*h = history{created: undone, attached: undone, staged: undone}
	case faults.ControllerPublishVolume:
		h.attached = done
	case faults.ControllerUnpublishVolume:
		h.attached, h.staged, h.published = undone, undone, nil
	case faults.NodeStageVolume:
		h.staged = done
	case faults.NodeUnstageVolume:
		h.staged, h.published = undone, nil
	case faults.NodePublishVolume:
		if h.published == nil {
			h.published = map[string]bool{}
		}
		h.published[call.Path] = true
	case faults.NodeUnpublishVolume:
		delete(h.published, call.Path)
	}
}
