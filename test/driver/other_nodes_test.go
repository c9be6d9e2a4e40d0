package driver

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// loseUserfaultfd makes the calling goroutine, and the processes that it starts, see a
// kernel that was built without it. Its thread ends with the goroutine.
func loseUserfaultfd(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The number of the system call.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_USERFAULTFD, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	want(t, errno == 0, fmt.Sprint("a seccomp filter, not ", errno))
}

// A writer puts one number after another at the end of the device, and then at its
// start. A copy that is not of one instant reads the start first, and so finds the
// end too far ahead.
func TestABusyVolumeIsCopiedAtOneInstantWithNoUserfaultfd(t *testing.T) {
	loseUserfaultfd(t)
	d := drivertest.Start(t)
	v := d.Volume("v", faults.RawBlock).Up()
	device, err := os.OpenFile(v.Target, os.O_WRONLY|os.O_SYNC, 0)
	must(t, err)
	const end = 32 << 20
	_, err = device.Write(make([]byte, end))
	must(t, err)
	var written atomic.Uint64
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for !stop.Load() {
			number := binary.BigEndian.AppendUint64(nil, written.Load()+1)
			for _, offset := range []int64{end, 0} {
				if _, err := device.WriteAt(number, offset); err != nil {
					t.Error(err)
					return
				}
			}
			written.Add(1)
		}
	})
	stopWriter := sync.OnceFunc(func() { stop.Store(true); writer.Wait(); device.Close() })
	defer stopWriter()
	for range 3 {
		before := written.Load()
		testenv.Eventually(t, "the writer to go on", func() bool { return written.Load() > before })
		v.Do(faults.CreateSnapshot)
		image := read(t, filepath.Join(d.DataDir, "snapshots", v.SnapshotID()+".img"), end+8)
		first, last := binary.BigEndian.Uint64(image), binary.BigEndian.Uint64(image[end:])
		want(t, first > before && last-first <= 1, fmt.Sprintf("numbers of one instant after %d, not %d and %d", before, first, last))
		v.Do(faults.DeleteSnapshot)
	}

	// A driver that is killed at any point of a copy lets the writer go on.
	for range 20 {
		before := written.Load()
		result := begin(t.Context(), v, faults.CreateSnapshot)
		testenv.Eventually(t, "the copy to begin", func() bool { return len(d.Files()) > 2 })
		d.Kill()
		testenv.Eventually(t, "the writer to go on", func() bool { return written.Load() > before+2 })
		d.Restart()
		<-result
		v.Do(faults.DeleteSnapshot)
	}
	stopWriter()
	v.Down()
	d.WantNothingLeft()
}

// That is what a k3d node does when it restarts.
func TestARawVolumeKeepsItsDeviceWhenAnOverlayIsMountedAgain(t *testing.T) {
	d := drivertest.New(t)
	lower, upper, work := filepath.Join(d.Dir, "lower"), filepath.Join(d.Dir, "upper"), filepath.Join(d.Dir, "work")
	for _, dir := range []string{lower, upper, work, d.DataDir} {
		must(t, os.Mkdir(dir, 0o700))
	}
	mountOverlay := func() (device uint64) {
		must(t, unix.Mount("overlay", d.DataDir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off", lower, upper, work)))
		var stat unix.Stat_t
		must(t, unix.Stat(d.DataDir, &stat))
		d.Restart()
		return stat.Dev
	}
	unmountOverlay := func() {
		d.Kill()
		must(t, unix.Unmount(d.DataDir, unix.MNT_DETACH))
	}
	before := mountOverlay()
	v := d.Volume("v", faults.RawBlock).Up()
	data, devices := write(t, v), v.Devices()
	t.Cleanup(func() {
		if t.Failed() { // The leak check cannot tell that the device is ours any more.
			run(t, "losetup", "--detach", devices[0])
		}
	})
	isAttached := func() bool {
		backing, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(devices[0]), "loop/backing_file"))
		return filepath.Base(string(backing)) == v.ID+".img\n"
	}
	unmountOverlay()
	want(t, mountOverlay() != before && isAttached(), "the overlay to have a new device number, and the volume its old device")

	wantData(t, v.Up(), data)
	v.Down()
	want(t, !isAttached(), "the device to be freed")
	unmountOverlay()
}
