package faults

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func init() {
	timeout := newOption("time", positiveDurationKind, "give up after this long, rather than wait for the caller to")
	register(Fault{
		Name:    "silent-timeout",
		Section: MountReports,
		Summary: "Stage blocks until its caller gives up, and nothing says why. Kubelet shows no event for two minutes, " +
			"and writes the line with `unmounted volumes=[…]` only to its log.",
		Options:  []Option{timeout.Option},
		Symptom:  Symptom{PodEvent, "MountVolume.MountDevice failed…code = DeadlineExceeded"},
		Provoked: ByNewMount,
		Heals:    "A blocked stage goes ahead at once.",
		Call: &CallHooks{
			On: on(NodeStageVolume),
			Wait: func(ctx context.Context, c *Call) error {
				d, limited := timeout.lookup(c.Rule)
				if !limited {
					c.block(ctx)
				} else if c.sleep(ctx, d) {
					return status.Error(codes.DeadlineExceeded, context.DeadlineExceeded.Error())
				}
				return nil
			},
		},
	})
}
