package faulttest

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImportingItDoesNotPullInTheDriver(t *testing.T) {
	const module = "github.com/faultcsi/faultcsi/"
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	allowed := map[string]bool{
		"pkg/faulttest": true, "pkg/faults": true, "internal/trace": true, "internal/condition": true, "internal/names": true,
		"internal/cluster/podhttp": true, "internal/pods": true, "internal/poll": true,
	}
	for dependency := range strings.FieldsSeq(string(output)) {
		ours, isOurs := strings.CutPrefix(dependency, module)
		if isOurs && !allowed[ours] || strings.Contains(dependency, "go-fuse") || strings.Contains(dependency, "mount-utils") {
			t.Errorf("faulttest depends on %s", dependency)
		}
	}
}
