//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

type commandTrial struct {
	Title, Verdict, Reason, Scenario string
	Timeline                         struct{ Namespace string }
}

// trialsOf runs explore or run from the repository's root, and checks that its namespaces leave nothing.
func (s *scene) trialsOf(wantExit int, args ...string) []commandTrial {
	s.t.Helper()
	var progress strings.Builder
	cmd := s.command(append([]string{args[0], "-o", "json"}, args[1:]...)...)
	cmd.Dir, cmd.Stderr = "../..", &progress
	cmd.Env = append(cmd.Env, "PATH="+local.Bin()+string(filepath.ListSeparator)+os.Getenv("PATH"))
	output, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || cmd.ProcessState.ExitCode() != wantExit {
		s.t.Fatalf("faultcsi %q: got %v, want the exit status %d:\n%s", args, err, wantExit, &progress)
	}
	var run struct{ Trials []commandTrial }
	s.must(json.Unmarshal(output, &run))
	for _, trial := range run.Trials {
		for _, volume := range everCreated.in(func(namespace string) bool { return namespace == trial.Timeline.Namespace }) {
			s.must(local.AwaitNoLeftovers(s.ctx(), volume))
		}
		if owners := s.kubectl("get", "volumesnapshotcontents", "-o", "jsonpath={..volumeSnapshotRef.namespace}"); strings.Contains(owners, trial.Timeline.Namespace) {
			s.t.Errorf("a snapshot of %s stays", trial.Timeline.Namespace)
		}
	}
	return run.Trials
}

func TestExploreFindsTheLeakInABackupScript(t *testing.T) {
	t.Parallel()
	for script, exit := range map[string]int{"leaky.sh": 2, "fixed.sh": 0} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			trials := s.trialsOf(exit, "explore", "--save", t.TempDir(), "--setup", "examples/backup/setup.sh", "--", "examples/backup/"+script, "data")
			if len(trials) != 3 {
				t.Fatalf("want a trial for each way to fail CreateSnapshot, got %+v", trials)
			}
			for _, trial := range trials {
				// On a slow machine the leaky script may give up on a snapshot in the other trials too.
				if exit == 0 && trial.Verdict != "unharmed" || trial.Verdict == "not-fired" {
					t.Errorf("got %+v", trial)
				}
				if exit != 0 && trial.Title == "CreateSnapshot of pvc/data times out" {
					s.shows(trial.Reason, "snapshots behind, and may leave …: volumesnapshot/data-backup-1")
				}
			}
		})
	}
}

// A claim that is deleted takes its status along, and a volume that is retained outlives its namespace.
func TestAScenarioSeesTheCallsAndTheVolumeOfADeletedClaim(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	file := filepath.Join(t.TempDir(), "retain.yaml")
	s.must(os.WriteFile(file, []byte(`
steps:
  - {inject: error rpc=CreateVolume times=1, target: namespace/$NAMESPACE}
  - create: pvc/data
  - try: kubectl wait pvc/data --for='jsonpath={.status.phase}=Bound' --timeout=2m && kubectl delete pvc/data && false
  - fired
  - leaves
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: keep}, provisioner: faultcsi.io, reclaimPolicy: Retain}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: keep, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}}
`), 0o600))
	s.shows(s.trialsOf(2, "run", file)[0].Reason, "exit status 1…leaves 1 volume behind…of the deleted pvc/data")
}
