package trace

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestDisorder(t *testing.T) {
	rpcs := map[string]faults.RPC{
		"create": "CreateVolume", "attach": "ControllerPublishVolume", "stage": "NodeStageVolume", "publish": "NodePublishVolume",
		"delete": "DeleteVolume", "detach": "ControllerUnpublishVolume", "unstage": "NodeUnstageVolume", "unpublish": "NodeUnpublishVolume",
	}
	// A call that ends in "!" fails.
	for script, want := range map[string]string{
		"create attach stage publish unpublish unstage detach delete": "",
		"create attach create stage stage publish publish unpublish":  "",
		"publish unpublish unstage detach delete":                     "",
		"create attach stage! detach":                                 "",
		"create attach stage! publish":                                "publish with no stage",
		"stage unstage publish":                                       "publish with no stage",
		"create stage":                                                "stage with no attach",
		"stage publish unpublish! unstage":                            "unstage while published for 1 pod(s)",
		"attach stage unstage! detach":                                "detach while staged",
		"attach detach! delete":                                       "delete while attached",
		"delete attach":                                               "attach after delete",
	} {
		var calls []Call
		for word := range strings.FieldsSeq(script) {
			name, fails := strings.CutSuffix(word, "!")
			call := Call{RPC: rpcs[name], Finished: true}
			if fails {
				call.Code = codes.Internal
			}
			calls = append(calls, call)
		}
		wantAll := append(make([]string, len(calls)-1), want)
		if got := Disorder(calls); !slices.Equal(got, wantAll) {
			t.Errorf("%s: got %q, want %q", script, got, wantAll)
		}
	}
}
