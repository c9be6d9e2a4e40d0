//go:build linux

package databases

import (
	"flag"
	"testing"
)

var cuts = flag.Int("cuts", 6, "power cuts under each database, shared between the filesystems; the long form is 100")

func onEachDatabase(t *testing.T, test func(t *testing.T, d *disk, name string)) {
	t.Helper()
	for name := range databases {
		t.Run(name, func(t *testing.T) {
			onEachFilesystem(t, func(t *testing.T, d *disk) { test(t, d, name) })
		})
	}
}

func TestNoAcknowledgedCommitIsLost(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *disk, name string) {
		tr := newTrial(t, d, name, false)
		for d.cuts*len(filesystems) < *cuts {
			tr.cutUnderLoad()
			if err := tr.recover(); err != nil {
				t.Fatalf("after cut %d: %v", d.cuts, err)
			}
		}
		tr.stop()
		d.wantSoundFilesystem()
		t.Logf("%d cuts lost none of %d acknowledged commits; %d of them dropped sectors, %d of the %d that were unflushed",
			d.cuts, len(tr.acknowledged), d.lossyCuts, d.lost, d.unflushed)
		// A few cuts may happen to spare every sector.
		if d.cuts >= attempts && d.lost == 0 {
			t.Error("no cut dropped a sector, so this proves nothing")
		}
	})
}
