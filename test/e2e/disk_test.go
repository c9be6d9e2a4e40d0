//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const (
	onDiskLayer = "faultcsi-disk"
	fillDevice  = "yes witness | dd of=/dev/data bs=4k count=32 iflag=fullblock conv=fsync"
	// differences prints the first and the last byte, counted from 1, at which the device is not as fillDevice left it.
	differences = `yes witness | head -c 131072 >/written; head -c 131072 /dev/data | cmp -l - /written |
		awk 'NR == 1 { first = $1 } { last = $1 } END { print NR " bytes differ: " first "-" last }'`
)

func deviceScene(t *testing.T, options ...claimOption) *scene {
	t.Helper()
	s := newScene(t)
	s.claim("data", append(options, asBlock)...)
	s.pod("app", "data", withDevice)
	s.waitRunning("app")
	s.sh("app", fillDevice)
	return s
}

func TestAFailedRawDeviceGivesEIOAndKeepsItsSize(t *testing.T) {
	t.Parallel()
	for _, class := range []string{"faultcsi", onDiskLayer} {
		t.Run(class, func(t *testing.T) {
			t.Parallel()
			s := deviceScene(t, withClass(class))
			s.inject("data", "disk-failure")
			s.shows(s.sh("app", "! dd if=/dev/data of=/dev/null bs=4k count=1 iflag=direct"), "Input/output error")
			s.shows(s.sh("app", "! dd if=/dev/zero of=/dev/data bs=4k count=1 oflag=direct"), "Input/output error")
			s.shows(s.sh("app", "blockdev --getsize64 /dev/data"), fmt.Sprint(64<<20))
			s.heal("data")
			s.shows(s.sh("app", fillDevice+" && echo : $("+differences+")"), ": 0 bytes differ")
		})
	}
}

func TestBitRotSpoilsARangeOfARawDeviceUntilItHeals(t *testing.T) {
	t.Parallel()
	s := deviceScene(t, withClass(onDiskLayer))
	const clean = ": 0 bytes differ"
	compare := func() string { return ": " + s.sh("app", differences) }
	s.shows(compare(), clean) // Which also fills the cache.
	s.inject("data", "bit-rot offset=64Ki bytes=4096")
	s.shows(compare(), ": 4096 bytes differ: 65537-69632")
	s.heal("data")
	s.shows(compare(), clean)
}

// Kubelet flushes a raw device as it maps it. Were that flush held, so would every losetup be.
func TestNoDiskRuleMeetsKubeletsMappingOfARawDevice(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data", asBlock, withRules("disk-error op=flush times=1"))
	s.pod("app", "data", withDevice)
	s.waitRunning("app")
	s.eventually("the one failure to be the pod's", func() error {
		if output := s.sh("app", fillDevice+" || true"); !strings.Contains(output, "Input/output error") {
			return errors.New(output)
		}
		return nil
	})
}

// hangWriter starts a writer in the pod "app" under hung-disk, and waits until it is in
// state D. Once it is let go, it ends /writer.log with its exit status.
func (s *scene) hangWriter() {
	s.t.Helper()
	// One direct overwrite is one request, so a driver that comes back cannot hold the writer again.
	const overwrite = "dd if=/dev/zero of=/data/block bs=4k count=1 oflag=direct conv=notrunc"
	s.sh("app", overwrite+",fsync")
	s.inject("data", "hung-disk")
	s.sh("app", "("+overwrite+"; echo status $?) </dev/null >/writer.log 2>&1 &")
	s.waitFired("data", "hung-disk", 1)
	s.eventually("the writer to be in state D", func() error {
		if processes := s.sh("app", "ps -o stat,comm"); !strings.Contains(strings.Join(strings.Fields(processes), " "), "D dd") {
			return errors.New(processes)
		}
		return nil
	})
}

func TestAHungDiskKeepsItsOwnPodAndNoOtherUntilItHeals(t *testing.T) {
	t.Parallel()
	s := runningScene(t, withClass(onDiskLayer))
	node := s.nodeOf("app")
	s.sh("app", "echo synced | dd of=/data/witness conv=fsync")
	s.hangWriter()
	s.kubectl("delete", "pod", "app", "--grace-period=1", "--wait=false")

	// Kubelet and the driver take other volumes through their whole lives on that node.
	others := map[string][]claimOption{"plain": nil, "layered": {withClass(onDiskLayer)}, "raw": {asBlock}}
	for name, options := range others {
		s.claim(name, options...)
		s.pod(name, name, onNode(node), func(p *corev1.Pod) {
			if name == "raw" {
				withDevice(p)
			}
		})
	}
	for name := range others {
		s.waitRunning(name)
		if name != "raw" {
			s.sh(name, syncedWrite)
		}
	}
	s.shows(s.kubectl("get", "--raw", "/api/v1/nodes/"+node+"/proxy/stats/summary"), s.Namespace)
	for name := range others {
		volume := s.volume(name)
		s.deletePod(name)
		s.kubectl("delete", "pvc", name)
		s.must(local.AwaitNoLeftovers(s.ctx(), volume))
	}
	s.shows(s.kubectl("get", "pod", "app"), "Terminating")
	s.shows(s.kubectl("get", "node", node), " Ready ")

	s.heal("data")
	s.kubectl("wait", "--for=delete", "pod/app", "--timeout", patience.String())
	s.pod("app", "data", onNode(node))
	s.waitRunning("app")
	s.shows(s.sh("app", syncedWrite+" && cat /data/witness"), "synced")
}

func TestAHungDiskLetsGoWhenTheDriverDies(t *testing.T) {
	s := runningScene(t, withClass(onDiskLayer))
	node := s.nodeOf("app")
	s.sh("app", "echo synced | dd of=/data/witness conv=fsync")

	// The layer outlives the driver's process, so the write goes through.
	s.hangWriter()
	crashing := s.nodeProcess(node)
	s.must(syscall.Kill(crashing.pid, syscall.SIGKILL))
	s.waitPrinted("app", "/writer.log", "status 0")
	s.eventually("the driver to restart", func() error {
		if s.nodeProcess(node).pid == crashing.pid {
			return errors.New("it has not")
		}
		return nil
	})
	s.heal("data")

	// The layer goes with the driver's pod, and the disk with it.
	s.hangWriter()
	s.must(local.RestartDriver(s.ctx()))
	s.waitPrinted("app", "/writer.log", "status")
	s.heal("data")
	s.deletePod("app")
	s.pod("app", "data", onNode(node))
	s.waitRunning("app")
	s.shows(s.sh("app", syncedWrite+" && cat /data/witness"), "synced")
}
