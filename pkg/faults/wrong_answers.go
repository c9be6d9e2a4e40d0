package faults

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/condition"
)

const healsAtPoll = "At the next poll."

var (
	zoneOption       = newOption("zone", nameKind, "the zone that the volume is tied to").orElse("nowhere-1a")
	usedOption       = newOption("used", amountKind, "the bytes in use; 99% if neither option is set")
	inodesUsedOption = newOption("inodes-used", amountKind, "the inodes in use")
	troubleOption    = newOption("message", textKind, "what the health calls say").orElse("the volume is degraded: I/O is impaired")
)

func init() {
	register(Fault{
		Name:     "wrong-topology",
		Section:  Reported,
		Summary:  "The PersistentVolume is tied to a zone with no node, so its pod cannot be scheduled.",
		Options:  []Option{zoneOption.Option},
		Symptom:  Symptom{PodEvent, "node affinity"},
		Provoked: ByNewClaim,
		Healing:  WithNewClaim,
		Heals:    "Only with a new claim, since the PersistentVolume keeps its affinity.",
		Note:     "strikes only when the volume is created",
		Call:     &CallHooks{On: on(CreateVolume), Edit: tieToZone},
	})

	register(Fault{
		Name:     "wrong-stats",
		Section:  Reported,
		Summary:  "The usage that the driver reports is rewritten, which sets off false alerts.",
		Options:  []Option{usedOption.Option, inodesUsedOption.Option},
		Symptom:  Symptom{VolumeMetrics, "kubelet_volume_stats_used_bytes"},
		Provoked: ByPoll,
		Heals:    healsAtPoll,
		Call:     &CallHooks{On: on(NodeGetVolumeStats), Edit: rewriteUsage},
	})

	register(Fault{
		Name:    "unhealthy",
		Section: Reported,
		Summary: "The volume health calls report trouble. It shows where the cluster has the CSIVolumeHealth gate on, " +
			"and before Kubernetes 1.37 as an event on the pod.",
		Options:  []Option{troubleOption.Option},
		Symptom:  Symptom{ObjectStatus, "the volume is degraded"},
		Provoked: ByPoll,
		Heals:    healsAtPoll,
		Call: &CallHooks{
			On:   on(NodeGetVolumeHealth, ControllerGetVolumeHealth, NodeGetVolumeStats),
			Edit: reportTrouble,
		},
	})
}

func tieToZone(c *Call, response proto.Message) {
	response.(*csi.CreateVolumeResponse).Volume.AccessibleTopology = []*csi.Topology{
		{Segments: map[string]string{"topology.kubernetes.io/zone": zoneOption.of(c.Rule)}},
	}
}

func rewriteUsage(c *Call, response proto.Message) {
	lies := map[csi.VolumeUsage_Unit]amount{}
	if inodes, set := inodesUsedOption.lookup(c.Rule); set {
		lies[csi.VolumeUsage_INODES] = inodes
	}
	if used, set := usedOption.lookup(c.Rule); set {
		lies[csi.VolumeUsage_BYTES] = used
	} else if len(lies) == 0 {
		lies[csi.VolumeUsage_BYTES] = amount{percent: 99, isPercent: true}
	}
	c.NoEffect = true // Unless the answer has such a figure: a raw block volume has no inodes.
	for _, usage := range response.(*csi.NodeGetVolumeStatsResponse).GetUsage() {
		if lie, ok := lies[usage.GetUnit()]; ok {
			c.NoEffect = false
			usage.Used = lie.outOf(usage.GetTotal())
			usage.Available = max(usage.GetTotal()-usage.GetUsed(), 0)
		}
	}
}

func reportTrouble(c *Call, response proto.Message) {
	message := troubleOption.of(c.Rule)
	switch r := response.(type) {
	case *csi.NodeGetVolumeStatsResponse:
		condition.Set(r, true, message)
	case *csi.NodeGetVolumeHealthResponse:
		r.VolumeHealth = degraded(c, r.GetVolumeHealth(), message)
	case *csi.ControllerGetVolumeHealthResponse:
		r.VolumeHealth = degraded(c, r.GetVolumeHealth(), message)
	}
}

// degraded adds an entry to a volume's health, which is nil if another rule has
// answered in place of the driver.
func degraded(c *Call, health *csi.VolumeHealth, message string) *csi.VolumeHealth {
	return &csi.VolumeHealth{
		VolumeId: c.Request.(interface{ GetVolumeId() string }).GetVolumeId(),
		HealthStatuses: append(health.GetHealthStatuses(), &csi.VolumeHealth_VolumeHealthEntry{
			Status: csi.VolumeHealthErrorType_DEGRADED, Reason: "VolumeDegraded", Message: message,
		}),
	}
}
