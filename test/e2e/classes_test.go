//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"
)

// It labels a node, and so runs by itself.
func TestVendorsZonalClass(t *testing.T) {
	s := newScene(t)
	const zoneKey = "topology.ebs.csi.aws.com/zone"
	s.kubectl("label", "node", "node2", zoneKey+"=zone-a")
	t.Cleanup(func() { s.kubectl("label", "node", "node2", zoneKey+"-") })
	s.eventually("the CSINode to have the key", func() error {
		if keys := s.kubectl("get", "csinode", "node2", "-o", "jsonpath={.spec.drivers[*].topologyKeys}"); !strings.Contains(keys, zoneKey) {
			return errors.New(keys)
		}
		return nil
	})
	zonal := s.class(`volumeBindingMode: WaitForFirstConsumer, parameters: {type: io2, iopsPerGB: "200", fsType: xfs},
		allowedTopologies: [{matchLabelExpressions: [{key: ` + zoneKey + `, values: [zone-a, zone-b]}]}]`)
	s.claim("zonal", withSize("512Mi"), zonal)
	s.pod("app", "zonal")
	s.waitRunning("app")
	s.shows(s.sh("app", "grep ' /data ' /proc/mounts"), "xfs")
	affinity := func(claim string) string {
		return s.kubectl("get", "pv", s.volume(claim).Name, "-o", "jsonpath={.spec.nodeAffinity.required.nodeSelectorTerms[*].matchExpressions}")
	}
	s.shows(affinity("zonal"), `[{"key":"`+zoneKey+`","operator":"In","values":["zone-a"]}]`)
	s.deletePod("app")
	s.pod("outside", "zonal", onNode("node1"))
	s.waitWarning("PersistentVolume's node affinity")

	// A class with no restriction makes volumes that leave the zone, for a node that has none.
	s.claim("free")
	s.pod("app", "free", onNode("node2"))
	s.waitRunning("app")
	s.deletePod("app")
	s.pod("app", "free", onNode("node1"))
	s.waitRunning("app")
}
