package timeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// volumeOf notes a claim's volume, whose name is known before it exists.
func (b *builder) volumeOf(claim *corev1.PersistentVolumeClaim) {
	b.claims[cmp.Or(claim.Spec.VolumeName, names.VolumePrefix+string(claim.UID))] = claimTarget(claim.Name)
}

// addCalls asks the nodes for the calls of every volume that the namespace was seen to have.
func (b *builder) addCalls(ctx context.Context, client *faulttest.Client) {
	for _, volume := range slices.Sorted(maps.Keys(b.claims)) {
		calls, err := client.Calls(ctx, faulttest.Volume(volume))
		if err != nil && !errors.Is(err, faulttest.ErrForeign) {
			b.missing("CSI calls are missing: %v", err)
		}
		b.calls(b.claims[volume], calls)
	}
}

func (b *builder) calls(target string, calls []faulttest.Call) {
	for i, disorder := range trace.Disorder(calls) {
		call := calls[i]
		isQuietPoll := !call.RPC.Changes() && call.Succeeded() && len(call.Rules) == 0
		if !isQuietPoll {
			b.Calls = append(b.Calls, Call{Target: target, Call: call, Disorder: disorder})
		}
	}
}
