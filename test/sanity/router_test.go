package sanity

import (
	"testing"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
)

// The suite has one node, and the router puts about half of the volumes on the other, so attaching them moves them.
func TestThroughTheRouter(t *testing.T) {
	for _, accessType := range []string{"mount", "block"} {
		t.Run(accessType, func(t *testing.T) {
			cluster := routertest.Start(t)
			runSuite(t, cluster.StartRouter().Endpoint, cluster.Node1.Endpoint(), cluster.Dir, accessType)
			cluster.AwaitNothingLeft()
		})
	}
}
