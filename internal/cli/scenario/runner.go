package scenario

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// stagger keeps the installations of scenarios that play side by side from all coming at once.
const stagger = 500 * time.Millisecond

// Runner plays scenarios on one cluster. It is safe for concurrent use, and must be closed.
type Runner struct {
	Cluster  *sandbox.Cluster
	Progress *report.Progress
	// Namespace is that of a running workload whose scenario names none.
	Namespace string
	// Kubeconfig, unless nil, leads users' commands to the cluster by its current context.
	Kubeconfig *clientcmdapi.Config
	// Replay is the command that plays a scenario again, but for the file's name.
	Replay []string
	// Format, unless nil, gives the text that is shown for a finished trial.
	Format func(report.Trial) string
	// Hasty keeps Close from waiting the few seconds that Kubernetes takes to remove an empty namespace.
	Hasty bool

	mu      sync.Mutex
	scratch string   // a directory, made when first needed
	opened  []string // the namespaces that were made
	layered []givenLayer
}

// Job is a scenario to play.
type Job struct {
	*Scenario
	// Path is the scenario's file, if it has one.
	Path string
	// ResetBackoff first replaces the pods of a running workload that have been crashing.
	ResetBackoff bool
	// Inspect, unless nil, is shown the application once every step has succeeded.
	Inspect func(context.Context, faulttest.Workload) error
	// Record, unless nil, is told by the step leaves what it finds, and the calls since try began.
	// That step then accepts anything.
	Record func(Allowance, []timeline.Call)
}

// Unplayed returns the trial of a job that has no verdict yet.
func (r *Runner) Unplayed(job Job) report.Trial {
	trial := job.Describe()
	if trial.Scenario = job.Path; job.Path != "" {
		trial.Replay = append(slices.Clone(r.Replay), job.Path)
	}
	return trial
}

// Play plays a scenario, and shows its progress and its result. It heals and cleans up even if ctx is cancelled.
func (r *Runner) Play(ctx context.Context, job Job) report.Trial {
	trial := r.Unplayed(job)
	if ctx.Err() != nil {
		trial.Verdict, trial.Reason = report.Skipped, Interrupted
		return trial
	}
	trial.Start = time.Now()
	p := &player{runner: r, job: job, name: trial.Name()}
	p.play(ctx, &trial)
	trial.Duration = time.Since(trial.Start)
	format := r.Format
	if format == nil {
		format = report.Trial.String
	}
	r.Progress.Finish(p.name, format(trial))
	return trial
}

// PlayAll plays so many jobs side by side, and then by itself each one that would disturb others.
func (r *Runner) PlayAll(ctx context.Context, jobs []Job, sideBySide int) []report.Trial {
	trials := make([]report.Trial, len(jobs))
	alone := func(job Job) bool { return job.NodeWide() || !job.OwnsNamespace() }
	var playing errgroup.Group
	playing.SetLimit(sideBySide)
	for i, job := range jobs {
		if alone(job) {
			continue
		}
		if i > 0 && job.Setup != "" {
			select {
			case <-time.After(stagger):
			case <-ctx.Done():
			}
		}
		playing.Go(func() error {
			trials[i] = r.Play(ctx, job)
			return nil
		})
	}
	_ = playing.Wait() // Failures are in the trials.
	for i, job := range jobs {
		if alone(job) {
			trials[i] = r.Play(ctx, job)
		}
	}
	return trials
}

// Close takes away the layers that running workloads were given, since those slow them down, and
// waits until the namespaces that were made are gone. It does so even if ctx is cancelled.
func (r *Runner) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	errs := []error{os.RemoveAll(r.scratch)}
	for _, given := range r.layered {
		errs = append(errs, r.removeLayer(ctx, given))
	}
	if r.Hasty {
		return errors.Join(errs...)
	}
	for _, namespace := range r.opened {
		errs = append(errs, poll.Until(ctx, "namespace "+namespace+" to go", func() error {
			_, err := r.Cluster.Kube.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return errors.Join(err, errors.New("it is still there"))
		}))
	}
	return errors.Join(errs...)
}

func (r *Runner) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// environment returns the variables for commands that act on a namespace, and makes the files that they name.
func (r *Runner) environment(namespace string) (_ []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.scratch == "" {
		if r.scratch, err = os.MkdirTemp("", "faultcsi-"); err != nil {
			return nil, err
		}
	}
	state, kubeconfig := r.stateDir(namespace), filepath.Join(r.scratch, namespace, "kubeconfig")
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, err
	}
	env := []string{"NAMESPACE=" + namespace, "STATE_DIR=" + state}
	if r.Kubeconfig == nil {
		return env, nil
	}
	// A command that forgets -n then still acts on the right namespace.
	config := r.Kubeconfig.DeepCopy()
	if current := config.Contexts[config.CurrentContext]; current != nil {
		current.Namespace = namespace
	}
	return append(env, clientcmd.RecommendedConfigPathEnvVar+"="+kubeconfig), clientcmd.WriteToFile(*config, kubeconfig)
}

func (r *Runner) stateDir(namespace string) string {
	return filepath.Join(r.scratch, namespace, "state")
}

// forget empties the check's memory, so that later scenarios are not blamed for data that one has destroyed.
func (r *Runner) forget(namespace string) (err error) {
	r.locked(func() { err = os.RemoveAll(r.stateDir(namespace)) })
	return err
}
