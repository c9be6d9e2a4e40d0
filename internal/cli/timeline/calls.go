package timeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// volumeOf notes a claim's volume, whose name is known before it exists.
func (b *builder) volumeOf(claim *corev1.PersistentVolumeClaim) {
	b.claims[cmp.Or(claim.Spec.VolumeName, names.VolumePrefix+string(claim.UID))] = claimTarget(claim.Name)
}

// addCalls asks the nodes for the calls of every volume that the namespace was seen to have.
func (b *builder) addCalls(ctx context.Context, client *faulttest.Client) {
	var volumes faulttest.Group
	for _, name := range slices.Sorted(maps.Keys(b.claims)) {
		volumes = append(volumes, faulttest.Volume(name))
	}
	if len(volumes) > 0 {
		b.addCallsOf(ctx, client, volumes)
	}
}

func (b *builder) addCallsOf(ctx context.Context, client *faulttest.Client, volumes faulttest.Group) {
	moments, err := client.Timeline(ctx, volumes)
	switch foreign := errors.Is(err, faulttest.ErrForeign); {
	case foreign && len(volumes) > 1: // One volume of another driver spoils the question for all.
		b.addCallsOf(ctx, client, volumes[:len(volumes)/2])
		b.addCallsOf(ctx, client, volumes[len(volumes)/2:])
	case err != nil && !foreign:
		b.missing("CSI calls are missing: %v", err)
	}
	b.calls(moments)
}

func (b *builder) calls(moments []faulttest.Moment) {
	for _, moment := range moments {
		if moment.Call != nil && !moment.IsPoll() {
			target := cmp.Or(b.claims[moment.Call.VolumeName], b.claims[moment.Target.Name], moment.Target.String())
			b.Calls = append(b.Calls, Call{Target: target, Call: *moment.Call, Disorder: moment.Disorder})
		}
	}
}
