package faults

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func init() {
	name := newOption("name", nameKind, "the Endpoints object to look for").orElse("glusterfs-cluster")
	register(Fault{
		Name:     "missing-endpoints",
		Section:  MountReports,
		Summary:  "Publish looks up an Endpoints object in the claim's namespace, and fails while there is none.",
		Options:  []Option{name.Option},
		Symptom:  Symptom{PodEvent, `endpoints "glusterfs-cluster" not found`},
		Provoked: ByNewPod,
		Heals:    "At kubelet's next attempt. Creating the Endpoints object is a cure too.",
		Call: &CallHooks{
			On: on(NodePublishVolume),
			Refuse: func(ctx context.Context, c *Call) error {
				if err := c.Cluster.FindEndpoints(ctx, name.of(c.Rule)); err != nil {
					return status.Error(codes.Internal, err.Error())
				}
				return nil
			},
		},
	})
}
