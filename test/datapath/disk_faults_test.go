//go:build linux

package datapath

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

var diskFilesystems = []setup{diskExt4, diskXFS, layeredExt4.onDiskLayer()}

func (p *pod) wantDiskErrorPending(reason string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the status says: "+reason, func() bool {
		return strings.Contains(p.AwaitState("disk-error", faults.Pending).Reason, reason)
	})
}

func TestDiskErrorFailsOnlyItsRangeAndItsRequests(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		device, page := p.open("", unix.O_DIRECT), alignedBuffer(t, pageSize)
		p.SetRules("disk-error op=read offset=8Ki bytes=1; disk-error op=write errno=ENOSPC offset=1Mi")
		for offset, want := range map[int64][2]error{
			4 << 10: {nil, nil}, 8 << 10: {unix.EIO, nil}, 12 << 10: {nil, nil},
			1<<20 - pageSize: {nil, nil}, 1 << 20: {nil, unix.ENOSPC}, p.Size - pageSize: {nil, unix.ENOSPC},
		} {
			got := [2]error{errorOf(unix.Pread(int(device.Fd()), page, offset)), errorOf(unix.Pwrite(int(device.Fd()), page, offset))}
			equal(t, "a read and a write", got, want)
		}
		must(t, device.Sync())
		p.wantDeviceSize(p.Size)
		p.SetRules("disk-error offset=1Gi")
		equal(t, "the status doubts it", strings.Contains(p.AwaitState("disk-error", faults.Armed).Reason, "past the end"), true)
		p.SetRules("disk-error op=flush times=1")
		wantErrno(t, "the first flush", device.Sync(), unix.EIO)
		must(t, device.Sync())
		equal(t, "firings", p.AwaitState("disk-error", faults.Done).Fired, 1)
	})
}

func TestAFailedWriteBackShowsAtFsync(t *testing.T) {
	on(t, diskFilesystems, func(t *testing.T, p *pod) {
		p.SetRules("disk-error op=write path=log")
		p.wantDiskErrorPending("no regular file that matches path=log")
		log := p.open("log", 0)
		must(t, errorOf(log.Write(witness)))
		p.AwaitState("disk-error", faults.Armed)
		p.Driver.Restart() // The layer alone knows the blocks from here on.
		p.AwaitState("disk-error", faults.Armed)

		must(t, errorOf(log.WriteAt(witness, 0)))
		wantErrno(t, "fsync", log.Sync(), unix.EIO)
		p.wantWorking()
		equal(t, "rules left", len(p.SetRules(faults.None).Status().Rules), 0)
		must(t, errorOf(log.WriteAt(witness, 0)))
		must(t, log.Sync())
	})
}

func TestAFilesystemThatGaveUpOnDiskErrorsAwaitsARemount(t *testing.T) {
	on(t, []setup{diskExt4, diskXFS}, func(t *testing.T, p *pod) {
		p.SetRules("disk-error op=write")
		equal(t, "a sync fails", p.write("empty", nil) != nil, true)
		p.healByReplacement("disk-error")
	})
}

func TestAPathFindsNoBlocksThroughALink(t *testing.T) {
	on(t, []setup{diskExt4}, func(_ *testing.T, p *pod) {
		p.sh("ln -s witness link; ln -s . self; mkfifo pipe")
		p.SetRules("disk-error path=/{link,pipe,self/witness}")
		p.wantDiskErrorPending("no regular file")
		p.wantWorking()
	})
}

func TestBitRotReachesCachedPagesAndHealsThem(t *testing.T) {
	rotten := bytes.Clone(witness)
	for i := range rotten {
		rotten[i] ^= 0x55
	}
	on(t, diskFilesystems, func(t *testing.T, p *pod) {
		must(t, p.write("other", witness))
		f, data := p.open("witness", 0), make([]byte, len(witness))
		for _, step := range []struct {
			rules string
			want  []byte
		}{{faults.None, witness}, {"bit-rot path=witness", rotten}, {faults.None, witness}} {
			p.SetRules(step.rules)
			must(t, errorOf(f.ReadAt(data, 0)))
			equal(t, "an open file under "+step.rules, bytes.Equal(data, step.want), true)
			equal(t, "another file", p.read("other"), string(witness))
		}
	})
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		device, data := p.open("", 0), make([]byte, 8)
		for _, step := range [][2]string{{faults.None, "witness\n"}, {"bit-rot offset=4098 bytes=3", "wi!;0ss\n"}, {faults.None, "witness\n"}} {
			p.SetRules(step[0])
			must(t, errorOf(device.ReadAt(data, pageSize)))
			equal(t, "the bytes under "+step[0], string(data), step[1])
		}
	})
}

func TestLostWritesDropsOnlyItsRange(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		p.SetRules("lost-writes offset=4Ki bytes=4Ki; lost-writes offset=6Ki bytes=6Ki")
		want := bytes.Repeat([]byte("x"), len(witness))
		must(t, p.write("", want))
		p.SetRules(faults.None)
		copy(want[4<<10:12<<10], witness)
		data, err := p.readDisk()
		must(t, err)
		equal(t, "the disk has the rest", bytes.Equal(data, want), true)
	})
}

func TestSlowRequestsOverlap(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		const depth = 32
		device := p.open("", unix.O_DIRECT)
		p.SetRules("slow-disk time=1h")
		var callers sync.WaitGroup
		defer callers.Wait()
		defer p.SetRules(faults.None)
		for i := range depth {
			page, request := alignedBuffer(t, pageSize), device.ReadAt
			if i%2 == 0 {
				request = device.WriteAt
			}
			callers.Go(func() {
				if _, err := request(page, int64(i+1)<<20); err != nil {
					t.Error(err)
				}
			})
		}
		p.awaitFired(depth)
	})
}

// A busy machine can only make these take longer.
func TestASlowDiskIsNoFasterThanItsRule(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		for option := range strings.FieldsSeq("time=10ms iops=100 rate=6400Ki") {
			p.SetRules("slow-disk " + option)
			began := time.Now()
			for range 10 {
				must(t, errorOf(p.readDisk()))
			}
			if took := time.Since(began); took < 90*time.Millisecond {
				t.Errorf("ten reads under %s took %v", option, took)
			}
		}
	})
}
