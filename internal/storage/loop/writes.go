package loop

import (
	"os"

	"golang.org/x/sys/unix"
)

// RefuseWrites makes writes fail with EPERM, even through descriptors that are
// open already, or lets them work again. What is cached is still written out.
func (d *Device) RefuseWrites(refuse bool) error { return refuseWrites(d.file, refuse) }

func refuseWrites(device *os.File, refuse bool) error {
	flag := 0
	if refuse {
		flag = 1
	}
	return os.NewSyscallError("BLKROSET", unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, flag))
}

// RefusesWrites reports whether the device is read-only.
func (d *Device) RefusesWrites() (bool, error) {
	flag, err := unix.IoctlGetUint32(int(d.file.Fd()), unix.BLKROGET)
	return flag != 0, os.NewSyscallError("BLKROGET", err)
}

// Dirty returns how many bytes have been written to the device's node, and have
// yet to reach its file. Linux before 6.5 cannot tell, and the answer is zero.
func (d *Device) Dirty() int64 {
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(d.file.Fd()), &unix.CachestatRange{}, &stat, 0) != nil {
		return 0
	}
	return int64(stat.Dirty+stat.Writeback) * int64(os.Getpagesize())
}

// Sync waits until what has been written to the device is in its file.
func (d *Device) Sync() error { return d.file.Sync() }
