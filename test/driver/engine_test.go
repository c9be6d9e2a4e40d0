package driver

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestEveryRuleThatEditsAnAnswerCopesWithAnEmptyOne(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).Up().Do(faults.CreateSnapshot, faults.CreateVolumeGroupSnapshot)
	tried := 0
	for _, fault := range faults.All() {
		if fault.Call == nil || fault.Call.Edit == nil {
			continue
		}
		for _, rpc := range fault.Call.On(faults.Rule{Fault: fault}) {
			if !rpc.Facts().Creates {
				v.SetRules(fmt.Sprintf("%s, false-success rpc=%s", fault.Name, rpc)).Do(rpc)
				tried++
			}
		}
	}
	want(t, tried >= 7, "the health, stats and snapshot calls to be tried")
	answer, err := v.SetRules("unhealthy, false-success rpc=NodeGetVolumeHealth").Answer(t.Context(), faults.NodeGetVolumeHealth)
	must(t, err)
	health := answer.(*csi.NodeGetVolumeHealthResponse).GetVolumeHealth()
	want(t, health.GetVolumeId() == v.ID && len(health.GetHealthStatuses()) == 1, "the empty answer to say that the volume is degraded")
	v.SetRules(faults.None).Do(faults.DeleteSnapshot, faults.DeleteVolumeGroupSnapshot).Down()
	d.WantNothingLeft()
}

func TestAHealedEmptyRestoreLeavesNothingForTheNextAttempt(t *testing.T) {
	d := drivertest.Start(t)
	source := d.Volume("source", faults.Ext4).Up()
	data := write(t, source)
	source.Do(faults.CreateSnapshot)
	restore := d.Volume("restore", faults.Ext4).FromSnapshot(source.SnapshotID()).WithRules("empty-restore, quota-exceeded")
	restore.Fails(create, codes.ResourceExhausted, "VolumeLimitExceeded")
	wantData(t, restore.WithRules(faults.None).Up(), data)
	restore.Down()
	source.Do(faults.DeleteSnapshot).Down()
	d.WantNothingLeft()
}

func TestAGlobCanStrikeAWholeSubtree(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).WithRules("io-error path=none").Up()
	files := []string{"a/f", "a/b/c/f", "a/b/wal/1", "x.db", "other"}
	for _, name := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(v.Target, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(v.Target, name), []byte("data"), 0o600))
	}
	for glob, expected := range map[string]string{
		"a/**": "a/f a/b/c/f a/b/wal/1", "a/": "a/f a/b/c/f a/b/wal/1", "**/wal/*": "a/b/wal/1", `"*.{wal,db}"`: "x.db",
	} {
		v.SetRules("io-error op=read path=" + glob)
		var struck []string
		for _, name := range files {
			if _, err := os.ReadFile(filepath.Join(v.Target, name)); err != nil && strings.Contains(err.Error(), unix.EIO.Error()) {
				struck = append(struck, name)
			}
		}
		if got := strings.Join(struck, " "); got != expected {
			t.Errorf("path=%s struck %q, want %q", glob, got, expected)
		}
	}

	rule := v.SetRules("io-error op=read path=/var/lib/db/*").Status().Rules[0]
	want(t, strings.Contains(rule.Reason, `no directory "var/lib/db"`), "the status to say that the path matches nothing")
	must(t, os.MkdirAll(filepath.Join(v.Target, "var/lib/db"), 0o755))
	testenv.Eventually(t, "the doubt to go", func() bool { return v.Status().Rules[0].Reason == "" })
	v.SetRules(faults.None).Down()
	d.WantNothingLeft()
}

func TestHealedStrikesThatAwaitOneRemountAreListedOnce(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.XFS).Up()
	for id := range 5 {
		v.SetRules(fmt.Sprint("filesystem-shutdown id=", id))
	}
	rules := v.SetRules(faults.None).Status().Rules
	want(t, len(rules) == 1 && rules[0].State == faults.AwaitingRemount, fmt.Sprintf("one rule that awaits a remount, not %+v", rules))
	write(t, v.Do(unpublish, publish))
	want(t, len(v.Status().Rules) == 0, "the new pod to heal it")
	v.Down()
	d.WantNothingLeft()
}

func TestTheHealthCheckFailsWhenKubeletCannotReachTheDriver(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := listener.Addr().String()
	must(t, listener.Close())
	answers := func(code int) func() bool {
		return func() bool {
			response, err := http.Get("http://" + address + "/healthz")
			return err == nil && response.Body.Close() == nil && response.StatusCode == code
		}
	}
	d := drivertest.Start(t, "--http-address", address)
	testenv.Eventually(t, "the driver to be healthy", answers(http.StatusOK))
	must(t, os.Remove(strings.TrimPrefix(d.Endpoint(), "unix://")))
	want(t, answers(http.StatusServiceUnavailable)(), "the check to fail with no socket")
	d.Restart()
	testenv.Eventually(t, "the restart to cure it", answers(http.StatusOK))
}

func TestAPrivateMountFiresOnlyOnAMountThatWasMade(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).WithRules("private-mount times=1, empty-error times=1").Do(create, attach, stage)
	v.Fails(publish, codes.Unknown, "")
	want(t, v.Status().Rules[0].Fired == 0, "no firing for a publish that failed")
	v.Do(publish)
	want(t, v.Status().Rules[0].Fired == 1 && run(t, "findmnt", "-no", "PROPAGATION", v.Target) == "private", "the retry's mount to be private")
	v.SetRules(faults.None).Down()
	d.WantNothingLeft()
}
