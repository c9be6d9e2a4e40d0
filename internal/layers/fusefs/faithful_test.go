//go:build linux

package fusefs

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestPOSIX(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		for name, test := range posixtest.All {
			if name == "FcntlFlockLocksFile" {
				continue // It wants a process's record locks to block that same process, unlike ext4.
			}
			t.Run(name, func(t *testing.T) {
				must(t, os.Mkdir(r.path(name), 0o755))
				test(t, r.path(name))
			})
		}
	})
}

// The backing filesystem is the oracle: a script must print the same on both.
func TestUnprivilegedUsersSeeWhatTheyWouldOnExt4(t *testing.T) {
	const (
		setup = `mkdir shared private plain; chgrp 2000 shared; chmod 2770 shared; chmod 700 private; chmod 1777 plain
			echo secret > plain/roots; chmod 600 plain/roots
			for f in write truncate reopen allocate; do echo x > plain/$f; chmod 6777 plain/$f; done`
		script = `exec 2>&1; set +e
			for mask in 000 022 077; do
				umask $mask
				for d in shared plain; do touch $d/f$mask; mkdir $d/d$mask; mkfifo $d/p$mask; ln -s /etc/passwd $d/l$mask; done
			done
			ls private; cat plain/roots; rm -f plain/roots; chown 0 plain/f000; chgrp 2000 plain/f022; chgrp 3000 plain/f077
			touch private/f; chmod 0 plain/f000; cat plain/f000; ln shared/f000 shared/hard; mknod plain/dev c 1 3
			echo y >> plain/write; truncate -s 1 plain/truncate; : > plain/reopen; fallocate -l 8192 plain/allocate
			(umask 777; echo data > plain/unreadable); mv shared/d000 plain/moved; rmdir plain; touch -d @1000 shared/f022
			cp /bin/echo shared/program; chmod +x shared/program; shared/program ran
			mkdir plain/gone; (cd plain/gone; rmdir ../gone; stat -c %h .; touch f)
			stat -c '%n %F %a %u:%g %h %s' shared/* plain/*; stat -c %Y shared/f022`
	)
	user := &syscall.Credential{Uid: 1000, Gid: 1000, Groups: []uint32{2000}}
	inBothModes(t, func(t *testing.T, r *rig) {
		var outputs []string
		for _, dir := range []string{r.backing + "/direct", r.path("layered")} {
			must(t, os.Mkdir(dir, 0o755))
			shell(t, dir, nil, setup)
			outputs = append(outputs, shell(t, dir, user, script))
		}
		equal(t, "output", outputs[1], outputs[0])
	})
}

func TestAMountForAUserNamespaceMapsOwners(t *testing.T) {
	needKernel(t, 6, 12)
	r, mapped := newRig(t), testenv.Dir(t)
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 70000, Size: 1000}}
	pod := exec.Command("sleep", "infinity")
	pod.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids}
	must(t, pod.Start())
	namespace := value(os.Open(fmt.Sprintf("/proc/%d/ns/user", pod.Process.Pid)))(t)
	defer namespace.Close()
	_, _ = pod.Process.Kill(), pod.Wait()
	tree := value(unix.OpenTree(unix.AT_FDCWD, r.root, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC))(t)
	defer closeFD(tree)
	must(t, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())}))
	must(t, unix.MoveMount(tree, "", unix.AT_FDCWD, mapped, unix.MOVE_MOUNT_F_EMPTY_PATH))
	defer func() { must(t, unix.Unmount(mapped, unix.MNT_DETACH)) }()

	must(t, os.Chmod(r.root, 0o777))
	const describe = `stat -c %u:%g f d`
	equal(t, "in the pod", shell(t, mapped, &syscall.Credential{Uid: 70005, Gid: 70006}, `touch f; mkdir d; `+describe), "70005:70006\n70005:70006\n")
	equal(t, "on the disk", shell(t, r.backing, nil, describe), "5:6\n5:6\n")
}

func TestDefaultACLReplacesTheUmask(t *testing.T) {
	r := newRig(t)
	// Version 2, then rwx for the owner and the group, and r for others.
	acl := []byte("\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x04\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x04\x00\xff\xff\xff\xff")
	must(t, unix.Setxattr(r.root, "system.posix_acl_default", acl, 0))
	equal(t, "mode", shell(t, r.root, nil, `umask 077; touch f; stat -c %a f`), "664\n")
}

func TestMappingsAndWritesAgree(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		f := r.create("f", "aaaa")
		mapping := mapFile(t, f, 4)
		mapping[0] = 'm'
		value(f.WriteAt([]byte("w"), 3))(t)
		equal(t, "mapping", string(mapping), "maaw")
		mapping[1] = 'n'
		equal(t, "read", contents(t, f), "mnaw")
		must(t, unix.Msync(mapping, unix.MS_SYNC))
		equal(t, "backing file", string(value(os.ReadFile(r.backing+"/f"))(t)), "mnaw")
	})
}

func mapFile(t *testing.T, f *os.File, size int) []byte {
	t.Helper()
	mapping := value(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
	t.Cleanup(func() { must(t, unix.Munmap(mapping)) })
	return mapping
}

func TestAFileThatIsBeingReplacedCanAlwaysBeRead(t *testing.T) {
	r := newRig(t)
	r.create("f", "data")
	var writer sync.WaitGroup
	defer writer.Wait()
	done := make(chan struct{})
	writer.Go(func() {
		defer close(done)
		for range 1000 {
			if os.WriteFile(r.path("new"), []byte("data"), 0o600) != nil || os.Rename(r.path("new"), r.path("f")) != nil {
				t.Error("could not replace the file")
			}
		}
	})
	for {
		select {
		case <-done:
			return
		default:
			equal(t, "contents", string(value(os.ReadFile(r.path("f")))(t)), "data")
		}
	}
}

func TestFilesCostNoDescriptorsOnceClosedOrDeleted(t *testing.T) {
	r := newRig(t)
	idle := r.openDescriptors()
	settled := func() bool { return r.openDescriptors() == idle }
	must(t, os.Mkdir(r.path("d"), 0o755))
	for i := range 2000 {
		must(t, os.WriteFile(r.path(fmt.Sprint("d/", i)), nil, 0o600))
	}
	equal(t, "entries", len(value(os.ReadDir(r.path("d")))(t)), 2000)
	testenv.Eventually(t, "closed files are let go", settled)
	wantErrno(t, "rmdir", unix.Rmdir(r.path("d")), unix.ENOTEMPTY)
	testenv.Eventually(t, "what could not be deleted is let go", settled)
	must(t, os.RemoveAll(r.path("d")))
	testenv.Eventually(t, "deleted files are let go", settled)
}

func TestAPodCannotUseUpTheLayersDescriptors(t *testing.T) {
	r := newRig(t)
	r.create("f", "")
	var limit unix.Rlimit
	must(t, unix.Prlimit(r.server.Process.Pid, unix.RLIMIT_NOFILE, nil, &limit))
	var err error
	for err == nil {
		var fd int
		if fd, err = unix.Open(r.path("f"), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			defer closeFD(fd)
		}
	}
	wantErrno(t, "open", err, unix.ENFILE)
	if open := r.openDescriptors(); uint64(open) > min(limit.Cur/8*7, maxOpenFiles+100) {
		t.Errorf("the server has %d of its %d descriptors open", open, limit.Cur)
	}
}

// The kernel trusts a name for a while. What the name leads to in the backing
// filesystem can change meanwhile, and the server must not go there.
func TestSwappedEntriesLeadNowhere(t *testing.T) {
	r := newRig(t)
	outside := testenv.Dir(t)
	must(t, os.WriteFile(outside+"/victim", []byte("safe"), 0o600))
	shell(t, r.root, nil, `mkdir dir; touch dir/victim link fifo`)
	shell(t, r.backing, nil, `rm -r dir link fifo; ln -s `+outside+` dir; ln -s `+outside+`/victim link; mkfifo fifo`)

	root := value(os.OpenRoot(r.root))(t) // follows no link out, as a pod's own mounts would ensure
	defer root.Close()
	for _, name := range []string{"dir/victim", "dir/new", "link", "fifo"} {
		if f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NONBLOCK, 0o600); err == nil {
			t.Errorf("opened %s", name)
			must(t, f.Close())
		}
	}
	equal(t, "outside", shell(t, outside, nil, `ls; cat victim`), "victim\nsafe")
}

func TestChangesToALinkStayOnTheLink(t *testing.T) {
	r := newRig(t)
	outside := testenv.Dir(t)
	const describe = `stat -c '%a %u:%g %h %Y' victim`
	before := shell(t, outside, nil, `touch victim; `+describe)
	shell(t, r.root, nil, `ln -s `+outside+`/victim link; chown -h 7:7 link; touch -h -d @5 link; ln -P link hard`)
	must(t, unix.Lsetxattr(r.path("link"), "trusted.mark", []byte("x"), 0))

	equal(t, "link", shell(t, r.backing, nil, `stat -c '%u:%g %h %Y' link`), "7:7 2 5\n")
	equal(t, "target", shell(t, outside, nil, describe), before)
	_, err := unix.Getxattr(outside+"/victim", "trusted.mark", nil)
	wantErrno(t, "the target's attribute", err, unix.ENODATA)
}

func TestDeviceNodesCannotBeOpened(t *testing.T) {
	r := newRig(t)
	must(t, unix.Mknod(r.path("null"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	equal(t, "type", value(os.Lstat(r.path("null")))(t).Mode().Type(), fs.ModeDevice|fs.ModeCharDevice)
	_, err := os.Open(r.path("null"))
	wantErrno(t, "open", err, unix.EACCES)
}
