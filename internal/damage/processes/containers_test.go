package processes

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	uid        = "0c9d5a3e-7b1f-4a52-9e0d-3f6b8c2a1d47"
	systemdUID = "0c9d5a3e_7b1f_4a52_9e0d_3f6b8c2a1d47"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAContainerIsKnownByItsControlGroup(t *testing.T) {
	for name, c := range map[string]struct{ groups, want string }{
		"cgroupfs, v1":               {"5:pids:/kubepods/burstable/pod" + uid + "/abc\n0::/\n", "abc"},
		"a cgroup namespace":         {"0::/../../pod" + uid + "/abc\n", "abc"},
		"a group that it made":       {"0::/kubepods/pod" + uid + "/abc/init.scope\n", "abc"},
		"systemd, as in kind":        {"0::/../../../kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-pod" + systemdUID + ".slice/cri-containerd-abc.scope\n", "cri-containerd-abc.scope"},
		"a slice that is not nested": {"0::/system.slice/kubepods-pod" + systemdUID + ".slice:cri-containerd:abc\n", "cri-containerd:abc"},
		"a node that is in a pod":    {"1:cpu:/kubepods/pod11111111-2222-3333-4444-555555555555/node/kubepods/pod" + uid + "/abc\n", "abc"},
		"another pod":                {"0::/kubepods/pod11111111-2222-3333-4444-555555555555/abc\n", ""},
		"the pod's own group":        {"5:pids:/kubepods/pod" + uid + "\n4:cpu:/other\n", ""},
		"kubelet":                    {"0::/system.slice/kubelet.service\n", ""},
	} {
		if got := containerIn(c.groups, []string{uid}); got.name != c.want {
			t.Errorf("%s: got %q, want %q", name, got.name, c.want)
		}
	}
}

// Each process of the container starts the next and exits, so none is there for long.
func TestNoProcessGetsAwayByForking(t *testing.T) {
	volume := testenv.Dir(t)
	must(t, unix.Mount("volume", volume, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(volume, unix.MNT_DETACH)) }()
	var stat unix.Stat_t
	must(t, unix.Stat(volume, &stat))

	// Like a control group, a limit is inherited, and can be read at any moment of a process's life.
	original := readGroups
	defer func() { readGroups = original }()
	readGroups = func(p process) ([]byte, error) {
		limits, err := os.ReadFile(p.path("limits"))
		if !bytes.Contains(limits, []byte(" 777 ")) {
			return nil, err
		}
		return []byte("0::/pod" + uid + "/app\n"), nil
	}

	for range 10 {
		out, in, err := os.Pipe()
		must(t, err)
		const script = `ulimit -n 777; mount --bind "$0" "$1"; hop() { [ $1 = 0 ] && echo away || hop $(($1 - 1)) & }; echo; hop 900; exec sleep infinity`
		app := exec.CommandContext(t.Context(), "sh", "-c", script, volume, t.TempDir())
		app.Stdout, app.SysProcAttr = in, &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		must(t, app.Start())
		in.Close()
		said := bufio.NewReader(out)
		_, err = said.ReadString('\n')
		must(t, err)

		_, err = KillContainers(Volume{Filesystems: []uint64{stat.Dev}, Pods: []string{uid}})
		must(t, err)
		_ = app.Wait() // It was killed.
		early, err := unix.IoctlGetInt(int(out.Fd()), unix.TIOCINQ)
		must(t, err)
		early += said.Buffered()
		rest, err := io.ReadAll(said)
		must(t, err)
		out.Close()
		if len(rest) > early {
			t.Fatalf("a process lived on, and said %q", rest)
		}
	}
}
