// Package sanity runs csi-sanity, the CSI conformance suite, on the real driver.
package sanity

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// allSpecs is the number of runnable specs in csi-sanity v5.7.0.
	allSpecs = 107
	// attachLimit is the --max-volumes that a driver under test must have.
	attachLimit = "8"
	// suiteMode is the first argument of the process that runs the suite.
	suiteMode = "csi-sanity"
)

func TestMain(m *testing.M) {
	routertest.ServeNodeIfAsked()
	if len(os.Args) > 1 && os.Args[1] == suiteMode {
		os.Exit(suiteMain(os.Args[2], os.Args[3], os.Args[4], os.Args[5]))
	}
	drivertest.Main(m)
}

func TestServeAlone(t *testing.T) {
	for _, accessType := range []string{"mount", "block"} {
		t.Run(accessType, func(t *testing.T) {
			d := drivertest.Start(t, "--max-volumes", attachLimit)
			runSuite(t, d.Endpoint(), d.Endpoint(), d.Dir, accessType)
			d.WantNothingLeft()
		})
	}
}

// runSuite requires every spec to pass. It starts a process, since Ginkgo runs
// only once in each.
func runSuite(t *testing.T, controller, node, dir, accessType string) {
	t.Helper()
	output, err := exec.CommandContext(context.Background(), os.Args[0], suiteMode, controller, node, dir, accessType).CombinedOutput()
	summary := regexp.MustCompile(`(\d+) Passed[^\n]*`).FindSubmatch(output)
	if err != nil || summary == nil || string(summary[1]) != strconv.Itoa(allSpecs) {
		t.Fatalf("csi-sanity did not pass all %d specs: %v\n%s", allSpecs, err, output)
	}
	t.Logf("csi-sanity: %s", summary[0])
}

type failure bool

func (f *failure) Fail() { *f = true }

func suiteMain(controller, node, dir, accessType string) int {
	config := sanity.NewTestConfig()
	config.Address, config.ControllerAddress = node, controller
	config.TargetPath, config.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
	config.TestVolumeAccessType, config.TestNodeVolumeAttachLimit = accessType, true
	config.TestVolumeSize, config.TestVolumeExpandSize = 64<<20, 128<<20
	config.TestVolumeMutableParameters = map[string]string{faults.RulesKey: faults.None}
	os.Args = []string{os.Args[0], "--ginkgo.no-color"}
	flag.Parse()
	var failed failure
	if sanity.Test(&failed, config); failed {
		return 1
	}
	return 0
}
