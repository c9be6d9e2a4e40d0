//go:build linux

package datapath

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestCorruptFile(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		const victim = "deep/er\xff/table.db"
		must(t, os.MkdirAll(p.path("deep/er\xff"), 0o755))
		for rule, want := range map[string]string{
			"corrupt-file path=*.db offset=2 bytes=2":           "01\x87\x88456789",
			"corrupt-file path=deep/*/*.db mode=zero offset=8":  "01234567\x00\x00",
			"corrupt-file path=table.db mode=truncate offset=4": "0123",
		} {
			must(t, p.write(victim, []byte("0123456789")))
			p.SetRules(rule)
			equal(t, rule, p.read(victim), want)
			p.replace()
			equal(t, "on the next mount", p.read(victim), want)
			equal(t, "firings", p.AwaitState("corrupt-file", faults.Done).Fired, 1)
		}
		p.wantWorking()
	})
}

func TestCorruptFileWaitsForAFileAndKeepsItsTime(t *testing.T) {
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		p.SetRules("corrupt-file path=late mode=zero").AwaitState("corrupt-file", faults.Pending)
		p.sh("echo a > draft; touch -d @1000 draft; mv draft late")
		p.AwaitState("corrupt-file", faults.Done)
		equal(t, "contents", p.read("late"), "\x00\x00")
		equal(t, "modification time", p.sh("stat -c %Y late"), "1000")
	})
}

func TestWhatAPodPlantsLeadsNowhere(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		outside := testenv.Dir(t)
		neighbour := block.volume(p.Driver, "neighbour").Up()
		defer neighbour.Down()
		must(t, os.WriteFile(outside+"/bait.db", witness, 0o600))
		must(t, os.WriteFile(neighbour.Target, witness, 0))
		var device unix.Stat_t
		must(t, unix.Stat(neighbour.Target, &device))

		must(t, os.Symlink(outside+"/bait.db", p.path("absolute.db")))
		must(t, os.Symlink("../../../../../../../.."+outside+"/bait.db", p.path("relative.db")))
		must(t, os.Symlink(outside, p.path("directory")))
		must(t, unix.Mkfifo(p.path("pipe.db"), 0o666))
		must(t, unix.Mknod(p.path("device.db"), unix.S_IFBLK|0o666, int(device.Rdev)))
		wantErrno(t, "opening the device", errorOf(os.Open(p.path("device.db"))), unix.EACCES)

		p.SetRules("corrupt-file path=*.db; corrupt-file path=directory/*")
		for _, rule := range p.Status().Rules {
			equal(t, rule.Rule, rule.State, faults.Pending)
		}
		must(t, p.write("real.db", []byte("data")))
		p.AwaitState("corrupt-file", faults.Done)
		for _, bait := range []string{outside + "/bait.db", neighbour.Target} {
			data, err := os.ReadFile(bait)
			must(t, err)
			equal(t, bait+" is whole", string(data[:len(witness)]) == string(witness), true)
		}
	})
}
