//go:build linux

package datapath

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/testing/apiserver"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	thePod     = "11111111-2222-3333-4444-555555555555"
	anotherPod = "66666666-7777-8888-9999-000000000000"
)

// kubelet is a driver that has a cluster, and pods that are laid out as kubelet's are.
type kubelet struct {
	*drivertest.Driver
	t               *testing.T
	api             *apiserver.Server
	node, namespace apiserver.Key
	volumes         []*pod
}

func startKubelet(t *testing.T) *kubelet {
	k := &kubelet{t: t, api: apiserver.Start(t)}
	k.node = k.api.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: drivertest.NodeID, UID: "node"}})
	k.namespace = k.api.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "app", UID: "app"}})
	k.Driver = drivertest.Start(t, "--kubeconfig", k.api.Kubeconfig, "--trace-address", "127.0.0.1:0")
	t.Cleanup(func() {
		for _, p := range k.volumes {
			p.closeFiles()
			p.Down()
		}
		k.WantNothingLeft()
	})
	return k
}

// publish makes a claim, and gives its volume to a pod.
func (k *kubelet) publish(s setup, claim, podUID string) *pod {
	p := &pod{Volume: s.volume(k.Driver, names.VolumePrefix+claim), setup: s, t: k.t}
	p.Parameters[names.ClaimNamespaceKey], p.Parameters[names.ClaimKey] = "app", claim
	k.api.Create(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: claim, UID: types.UID(claim)}})
	p.Target = filepath.Join(k.Dir, "pods", podUID, "volumes/kubernetes.io~csi", claim, "mount")
	if s.filesystem == faults.RawBlock {
		p.Target = filepath.Join(k.Dir, "volumeDevices/publish", claim, podUID)
	}
	must(k.t, os.MkdirAll(filepath.Dir(p.Target), 0o755))
	p.Up()
	k.volumes = append(k.volumes, p)
	must(k.t, p.write("witness", witness))
	return p
}

// bindSubPath does what kubelet does for a subPath, and returns the path for the runtime.
func (k *kubelet) bindSubPath(p *pod, name string) string {
	at := filepath.Join(k.Dir, "pods", thePod, "volume-subpaths", p.Name, "app", name)
	p.sh(fmt.Sprintf(`mkdir -p %[2]s; if [ -d %[1]s ]; then mkdir %[3]s; else touch %[3]s; fi; mount --bind %[1]s %[3]s`, name, filepath.Dir(at), at))
	k.t.Cleanup(func() { _ = unix.Unmount(at, 0) }) // The driver may have removed it.
	return at
}

// container is a process with a mount namespace of its own. It has a private copy of
// all the node's mounts, as with a hostPath of /.
type container struct{ *exec.Cmd }

// run starts a container once a script has set it up. The test makes no control group on
// its machine, and covers the process's file in its own /proc instead.
func (k *kubelet) run(podUID, name, script string, args ...string) container {
	k.t.Helper()
	c := container{exec.Command("sh", append([]string{"-ec", script + "; echo; exec sleep infinity", k.t.TempDir()}, args...)...)}
	c.SysProcAttr, c.Stderr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}, os.Stderr
	out, err := c.StdoutPipe()
	must(k.t, err)
	must(k.t, c.Start())
	k.t.Cleanup(func() { _, _ = c.Process.Kill(), c.Wait() })
	must(k.t, errorOf(bufio.NewReader(out).ReadString('\n')))

	groups := filepath.Join(k.t.TempDir(), "cgroup")
	must(k.t, os.WriteFile(groups, fmt.Appendf(nil, "0::/../../pod%s/%s\n", podUID, name), 0o644))
	must(k.t, unix.Mount(groups, fmt.Sprintf("/proc/%d/cgroup", c.Process.Pid), "", unix.MS_BIND, ""))
	return c
}

func (k *kubelet) runMounting(podUID, name, source string) container {
	k.t.Helper()
	return k.run(podUID, name, `mount --bind "$1" "$0"`, source)
}

// wasKilled is exact once the cut has fired, since a signal is pending as soon as it is sent.
func (c container) wasKilled() bool {
	_ = c.Process.Signal(unix.SIGTERM) // It fails only for a process that has been waited for.
	return c.Wait().Error() == "signal: killed"
}

func TestPowerLossKillsOnlyTheContainersThatMountTheVolume(t *testing.T) {
	for _, s := range []setup{ext4, layeredXFS} {
		t.Run(s.String(), func(t *testing.T) {
			k := startKubelet(t)
			p, other := k.publish(s, "data", thePod), k.publish(ext4, "other", thePod)
			p.sh("mkdir part; echo kept > part/file; echo kept > single; sync part/file single .; mkdir unsynced")
			part, single, unsynced := k.bindSubPath(p, "part"), k.bindSubPath(p, "single"), k.bindSubPath(p, "unsynced")
			victims := map[string]container{
				"the application":            k.runMounting(thePod, "app", p.Target),
				"its process with no mounts": k.run(thePod, "app", "true"),
				"one with a subPath":         k.runMounting(thePod, "part", part),
			}
			bystanders := map[string]container{
				"a sidecar":                k.run(thePod, "sidecar", "true"),
				"one with the other claim": k.runMounting(thePod, "other", other.Target),
				"a sidecar with hostPath":  k.run(thePod, "monitor", `mount --rbind "$1" "$0"`, k.Dir+"/pods"),
				"another pod":              k.run(anotherPod, "monitor", `mount --rbind "$1" "$0"`, k.Dir),
			}
			p.SetRules("power-loss").AwaitState("power-loss", faults.Done)

			p.wantWorking()
			equal(t, "the subPaths", p.sh("cat "+part+"/file "+single), "kept\nkept")
			equal(t, "a subPath whose directory was lost", p.IsMounted(unsynced), p.has("unsynced"))
			for name, c := range victims {
				equal(t, name+" was killed", c.wasKilled(), true)
			}
			for name, c := range bystanders {
				equal(t, name+" was killed", c.wasKilled(), false)
			}
		})
	}
}

func TestNoContainerCanStartWhileThePowerIsOff(t *testing.T) {
	k := startKubelet(t)
	p := k.publish(ext4, "data", thePod)
	p.sh("mkdir part; sync .")
	part := k.bindSubPath(p, "part")
	k.runMounting(thePod, "app", p.Target)
	outsider := k.run(anotherPod, "outsider", `cd "$1"`, p.Target)
	p.SetRules("power-loss").AwaitState("power-loss", faults.Active)
	k.Kill()
	for _, path := range []string{p.Target, part} {
		wantErrno(t, path, errorOf(os.Stat(path)), unix.ENOTCONN)
	}
	equal(t, "a process of another pod was killed", outsider.wasKilled(), false)
	k.Restart()
	equal(t, "firings", p.AwaitState("power-loss", faults.Done).Fired, 1)
	p.wantWorking()
	must(t, errorOf(os.Stat(part)))
}

func TestACutWaitsForThePodsContainer(t *testing.T) {
	k := startKubelet(t)
	p := k.publish(ext4, "data", thePod)
	rule := p.SetRules("power-loss").Status().Rules[0]
	equal(t, "the rule", fmt.Sprintf("%s, %d, %s", rule.State, rule.Fired, rule.Reason), "armed, 0, no running container mounts the volume")
	app := k.runMounting(thePod, "app", p.Target)
	equal(t, "the reason", p.AwaitState("power-loss", faults.Done).Reason, "")
	equal(t, "it was killed", app.wasKilled(), true)
}

func TestANodesRuleSaysWhatItLeftOut(t *testing.T) {
	k := startKubelet(t)
	k.runMounting(thePod, "app", k.publish(ext4, "data", thePod).Target)
	k.publish(block, "raw", anotherPod)
	k.api.Annotate(k.node, faults.RulesKey, "power-loss")
	testenv.Eventually(t, "the Node's status", func() bool {
		return strings.Contains(k.api.Annotation(k.node, faults.StatusKey), "left out 1 of the node's volumes: a raw block volume")
	})
}

func TestWithNoClusterNothingIsKilled(t *testing.T) {
	k := startKubelet(t)
	k.Flags = nil
	k.Restart()
	p := k.publish(ext4, "data", thePod)
	app := k.runMounting(thePod, "app", p.Target)
	equal(t, "firings", p.SetRules("power-loss").Status().Rules[0].Fired, 1)
	equal(t, "it was killed", app.wasKilled(), false)
	p.AwaitState("power-loss", faults.Done)
}

func TestANodesRuleThatWasRemovedWhileTheDriverWasAwayDoesNotStrike(t *testing.T) {
	k := startKubelet(t)
	p := k.publish(ext4, "data", thePod)
	p.Do(faults.NodeUnpublishVolume)
	k.api.Annotate(k.node, faults.RulesKey, "power-loss")
	testenv.Eventually(t, "the rule to wait for a pod", func() bool {
		return strings.Contains(k.api.Annotation(k.node, faults.StatusKey), "no volume in use")
	})
	// The next driver finds a pod, and no rule.
	k.Kill()
	flags := k.Flags
	must(t, os.Rename(k.DataDir+"/node.state", k.Dir+"/node.state"))
	k.Flags = nil
	k.Restart()
	app := k.runMounting(thePod, "app", p.Do(faults.NodePublishVolume).Target)
	k.Kill()
	must(t, os.Rename(k.Dir+"/node.state", k.DataDir+"/node.state"))
	k.api.Annotate(k.node, faults.RulesKey, "")
	k.Flags = flags
	k.Restart()
	equal(t, "the container was killed", app.wasKilled(), false)
}

func TestOneRuleCutsItsVolumesAtOneInstant(t *testing.T) {
	for _, rule := range []string{"power-loss", "power-loss pvc=data-*", "power-loss pvc=data-* after=300ms"} {
		t.Run(rule, func(t *testing.T) {
			k := startKubelet(t)
			volumes := []*pod{k.publish(ext4, "data-a", thePod), k.publish(layeredExt4, "data-b", thePod), k.publish(xfs, "data-c", anotherPod)}
			spared := k.publish(ext4, "logs", anotherPod)
			apps := []container{k.runMounting(thePod, "app", volumes[0].Target), k.runMounting(anotherPod, "app", volumes[2].Target)}
			logger := k.runMounting(anotherPod, "logger", spared.Target)
			// The driver cannot bring a volume back while the test has it open.
			var held []*os.File
			for _, p := range volumes {
				held = append(held, p.open("held", 0))
			}
			holder := k.namespace
			if rule == "power-loss" {
				holder = k.node
			}
			k.api.Annotate(holder, faults.RulesKey, rule)

			// Every container is dead before the first filesystem stops.
			testenv.Eventually(t, "a volume to stop", func() bool {
				return slices.ContainsFunc(held, func(f *os.File) bool { return errorOf(f.WriteAt([]byte("x"), 0)) != nil })
			})
			for _, app := range apps {
				equal(t, "a container was killed", app.wasKilled(), true)
			}
			for _, p := range volumes {
				p.closeFiles()
			}
			if holder == k.node {
				testenv.Eventually(t, "the Node's rule to be done", func() bool {
					return strings.Contains(k.api.Annotation(k.node, faults.StatusKey), `"done"`)
				})
			}
			for _, p := range volumes {
				if holder != k.node {
					equal(t, "firings", p.AwaitState("power-loss", faults.Done).Fired, 1)
				}
				p.wantWorking()
			}
			equal(t, "the container of the other claim was killed", logger.wasKilled(), holder == k.node)
		})
	}
}
