package lint

import (
	"fmt"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/scenario"
)

func TestScenariosAreCheckedLineByLine(t *testing.T) {
	const claim = "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\n  annotations: {faultcsi.io/faults: hnag}\n"
	for content, want := range map[string]string{
		"steps:\n- check\n- inject: Disk_Full; read-only\n": "[f:3: ok: inject: disk-full f:3: ok: inject: read-only]",
		"---\n---\nsteps: inject-node driver-down\n":        "[f:3: ok: inject-node: driver-down]",
		"steps:\n- inject: hnag\n- hold: 5\n":               "[f:2: error: inject: …hang… f:3: error: hold: …]",
		"check: x\nsteps:\n- injcet: hang\n":                "[f:3: error: unknown step…]",
		"steps: [write-data]\n" + claim:                     "[f:7: error: PersistentVolumeClaim/data: …hang…]",
		"step:\n- inject: hang\n":                           "[f:1: error: unknown key…]",
		"- inject: hang\n":                                  "[f:1: error: a scenario is a mapping…]",
		// These are the pipelines of CI systems.
		"steps:\n- run: make\n- name: golang\n  args: [test]\n": "[]",
		"kind: pipeline\nsteps: [check]\n":                      "[]",
	} {
		if got := fmt.Sprint(Check("f", []byte(content))); !scenario.Shows(got, want) {
			t.Errorf("%q: got %s, want %s", content, got, want)
		}
	}
}
