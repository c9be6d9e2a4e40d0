package faulttest

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]Target{
		"data": Claim("ns", "data"), "PersistentVolumeClaim/data": Claim("ns", "data"), "pv/x": Volume("x"),
		"ns/x": Namespace("x"), "nodes/x": Node("x"), "": {}, "pv/": {}, "shop/data": {}, "pvc/a/b": {},
		"po/x": Pod("ns", "x"), "sts/x": StatefulSet("ns", "x"), "deployments.v1.apps/x": Deployment("ns", "x"),
	} {
		if got, err := ParseTarget("ns", text); got != want || (err == nil) != (want != Target{}) {
			t.Errorf("%q: got %+v and %v, want %+v", text, got, err, want)
		}
	}
}

func TestARetrysGapIsTheBackoffWhateverComesBetween(t *testing.T) {
	start := time.Now()
	call := func(rpc faults.RPC, second int, code codes.Code) Call {
		return Call{RPC: rpc, Start: start.Add(time.Duration(second) * time.Second), Duration: time.Second, Code: code, Finished: true}
	}
	moments := timeline([]Call{
		call("NodeUnpublishVolume", 0, codes.Internal), call("NodeGetVolumeStats", 3, codes.OK), call("NodeUnpublishVolume", 9, codes.OK),
	}, nil)
	if stats, retry := moments[1], moments[2]; stats.Retry || stats.Gap != 2*time.Second || !retry.Retry || retry.Gap != 8*time.Second {
		t.Errorf("got %+v", moments)
	}
}
