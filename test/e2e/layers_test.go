//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func (s *scene) waitPrinted(pod, file, text string) {
	s.t.Helper()
	s.eventually(file+" to say "+text, func() error {
		if log, err := s.Shell(s.ctx(), pod, "cat "+file); !strings.Contains(log, text) {
			return errors.Join(err, fmt.Errorf("it says %q", log))
		}
		return nil
	})
}

func TestACrashOfTheDriverLeavesAFileLayerPodUndisturbed(t *testing.T) {
	s := newScene(t)
	s.claim("data", withClass("faultcsi-fuse"))
	s.pod("app", "data")
	node := s.waitRunning("app").Spec.NodeName
	crashing := s.nodeProcess(node)
	s.inject("data", "io-error op=write path=bad")
	// The writer keeps one file open throughout, and ends at its first error.
	s.sh("app", `(exec 3>>/data/log; until [ -e /stop ]; do echo line >&3 && sync /data/log || exit; sleep 0.05; done; echo undisturbed) </dev/null >/writer.log 2>&1 &`)

	s.kubectl("annotate", "node", node, faults.RulesKey+"=driver-crash rpc=NodePublishVolume")
	t.Cleanup(func() { s.kubectl("annotate", "node", node, faults.RulesKey+"-") })
	s.pod("second", "data", onNode(node))
	s.waitRunning("second")
	if restarted := s.nodeProcess(node); restarted.pid == crashing.pid || restarted.pod.UID != crashing.pod.UID {
		t.Fatal("the driver did not restart within its pod")
	}
	s.sh("app", "touch /stop")
	s.waitPrinted("app", "/writer.log", "undisturbed")
	s.shows(s.sh("second", "echo data | dd of=/data/bad || true"), "Input/output error")
	s.waitFired("data", "io-error", 1)

	// The new driver holds operations again, and the layer sees the signals of a pod's processes.
	s.inject("data", "hung-io op=fsync")
	s.sh("app", "(sync /data/log & echo $! >/pid; wait $!; echo status $?) </dev/null >/sync.log 2>&1 &")
	s.waitFired("data", "hung-io", 1)
	s.sh("app", "kill -STOP $(cat /pid); kill -CONT $(cat /pid)")
	s.shows(s.sh("app", "timeout -s KILL 1 sync /data/bad || echo status $?"), "status 137")
	s.heal("data")
	s.waitPrinted("app", "/sync.log", "status 0")
}

func TestReplacingTheDriversPodLeavesLayersAwaitingRemount(t *testing.T) {
	s := newScene(t)
	// Each has a pod and a claim of its name.
	layers := map[string]struct{ class, hang, failure string }{
		"file": {"faultcsi-fuse", "hung-io", "Transport endpoint is not connected"},
		"disk": {"faultcsi-disk", "hung-disk", "Input/output error"},
	}
	for name, layer := range layers {
		s.claim(name, withClass(layer.class))
		s.pod(name, name, onNode("node1"))
	}
	for name, layer := range layers {
		s.waitRunning(name)
		s.sh(name, "echo synced | dd of=/data/witness conv=fsync")
		s.inject(name, layer.hang+" op=write")
		s.sh(name, "("+syncedWrite+"; echo ended) </dev/null >/writer.log 2>&1 &")
		s.waitFired(name, layer.hang, 1)
	}

	s.must(local.RestartDriver(s.ctx()))
	for name, layer := range layers {
		s.waitPrinted(name, "/writer.log", "ended")
		s.shows(s.sh(name, "dd if=/data/witness bs=4k iflag=direct || true"), layer.failure)
		s.eventually("the claim to be awaiting a remount", func() error {
			text := s.kubectl("get", "pvc", name, "-o", `jsonpath={.metadata.annotations.faultcsi\.io/status}`)
			if status, err := faults.ParseStatus(text); err != nil || status.State != faults.AwaitingRemount {
				return errors.Join(err, fmt.Errorf("its status is %s", text))
			}
			return nil
		})
		s.heal(name)
		s.deletePod(name)
		s.pod(name, name, onNode("node1"))
	}
	for name := range layers {
		s.waitRunning(name)
		s.shows(s.sh(name, syncedWrite+" && cat /data/witness"), "synced")
	}
}
