package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func says(message string) string { return "error rpc=DeleteVolume message=" + message }

func TestTheStrongestSourceWinsAtTheNextCall(t *testing.T) {
	inWorld(t, says("parameters"), func(w *world) {
		sources := []faults.Source{faults.FromNamespace, faults.FromClaim, faults.FromVolume}
		for _, source := range sources {
			w.put(source, claim, says(string(source)))
			w.wantDelete(string(source))
		}
		for _, source := range slices.Backward(sources) {
			w.wantDelete(string(source))
			w.put(source, claim, "")
		}
		w.wantDelete("parameters")
	})
}

func TestALateEventDoesNotUndoANewerRead(t *testing.T) {
	inWorld(t, "", func(w *world) {
		for range 8 { // Version 10 is newer than 9, though it does not sort after it.
			w.put(faults.FromClaim, claim, "")
		}
		late := w.put(faults.FromClaim, claim, says("old"))
		w.put(faults.FromClaim, claim, says("new")+" times=2")
		w.wantDelete("new")
		w.engine.Observe(late)
		w.wantDelete("new")
		w.wantDelete("") // The count was not started again.
	})
}

func TestADeletedClaimsRulesStayUntilTheVolumeSaysNone(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.annotate(faults.FromVolume, "")
		w.annotate(faults.FromClaim, says("last"))
		w.delete(faults.FromClaim)
		w.restart()
		w.wantDelete("last")

		namesake := claim
		namesake.UID = "2"
		w.put(faults.FromClaim, namesake, says("namesake"))
		w.wantDelete("last")
		w.put(faults.FromVolume, claim, faults.None)
		w.wantDelete("")

		w.put(faults.FromVolume, namesake, "")
		w.wantDelete("namesake")
	})
}

func TestRulesEndWhenNoObjectIsLeftToHealThemOn(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"claim first":  func(w *world) { w.delete(faults.FromClaim); w.delete(faults.FromVolume) },
		"volume first": func(w *world) { w.delete(faults.FromVolume); w.delete(faults.FromClaim) },
		"while the driver is away": func(w *world) {
			w.locked(func() {
				w.objects[faults.FromClaim] = Observation{Source: faults.FromClaim, Ref: claim, Gone: true}
				w.objects[faults.FromVolume] = Observation{Source: faults.FromVolume, Ref: claim, Gone: true}
			})
			w.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, "", func(w *world) {
				w.annotate(faults.FromVolume, "")
				w.annotate(faults.FromClaim, "leaked-mount")
				w.succeeds(&csi.NodeUnstageVolumeRequest{VolumeId: string(theVolume), StagingTargetPath: "/staging"})
				w.wantRule(faults.Active, 1)
				lose(w)
				if rules := w.rules(); len(rules) > 0 || !slices.Equal(w.caughtUp, []faults.RPC{faults.NodeUnstageVolume}) {
					w.t.Fatalf("the rules are %+v, and the driver caught up on %v", rules, w.caughtUp)
				}
			})
		})
	}
}

func TestInvalidRulesBlockSetUpAndHealNothing(t *testing.T) {
	for _, source := range []faults.Source{faults.FromClaim, faults.FromNode} {
		inWorld(t, "", func(w *world) {
			w.put(faults.FromClaim, claim, says("valid"))
			w.wantDelete("valid")
			w.put(source, claim, "hnag")
			got := w.succeeds(&csi.NodeStageVolumeRequest{VolumeId: string(theVolume), StagingTargetPath: "/staging"})
			if got.Code() != codes.FailedPrecondition || !strings.Contains(got.Message(), `did you mean "hang"?`) {
				w.t.Fatalf("on a %s: got %v", source, got)
			}
			if got := w.succeeds(&csi.NodeUnstageVolumeRequest{VolumeId: string(theVolume)}); got.Code() != codes.OK {
				w.t.Fatalf("on a %s: teardown got %v", source, got)
			}
			w.restart()
			w.wantDelete("valid")
		})
	}
}

func TestGlobsPickClaimsAndNodes(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.put(faults.FromNamespace, claim, says("a pvc=db-*\n")+says("b node=node2\n")+says("c pvc=da?a node=node*"))
		w.wantDelete("c")
	})
}

// A driver that accepted such a rule would also have stored it, and met it again at each start.
func TestAVolumesFaultOnANodeIsSetAside(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.stored[""] = []byte(`{"settings": {"Node": {"text": "disk-full"}}, "runs": [{"rule": "disk-full", "source": "Node", "seed": 1}]}`)
		w.restart()
		status := w.engine.node.status()
		if len(status.Rules) != 1 || status.Rules[0].State != faults.Refused || len(w.engine.node.rules()) > 0 {
			w.t.Fatalf("got %+v", status)
		}
	})
}

func TestTheStatusOfTextPastTheLimitIsShort(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.annotate(faults.FromClaim, strings.Repeat("empty-error\n", 12000))
		status, err := w.engine.Status(theVolume)
		w.must(err)
		if len(status.Text) > 200 || !strings.Contains(status.Error, "the limit is") {
			w.t.Fatalf("the text has %d bytes, and the error is %q", len(status.Text), status.Error)
		}
	})
}
