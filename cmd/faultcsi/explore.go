package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/explore"
	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// exploreFlags are the options as they are typed.
type exploreFlags struct {
	explore.Options
	only, except []string
	calls        []string
	selector     *string
}

func newExploreCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explore (TARGET... | -l SELECTOR | --setup COMMAND | -- COMMAND...)",
		Short: "Try every fault on an application, and say which ones break it",
		Long: `For each fault that applies, on each distinct claim: see that the application works,
inject, provoke the fault, prove that it fired, hold it, heal, and time the recovery.

A running workload gets one trial at a time, and its pods are replaced as faults need that.
It gets no destructive or node-wide fault unless you ask, and the run stops at the first
verdict "broken". With --setup each trial has a namespace of its own, and all claim faults run.

After --, a command such as a backup script is run once, and its CSI calls are recorded. It is
then run again for each call and each way to fail it, and judged by its exit status and by
the volumes, attachments and snapshots that it leaves.

Commands run on this machine, with $NAMESPACE, a $KUBECONFIG for it, and a $STATE_DIR in
which the check can note what it has written. Each trial is saved for "faultcsi run".

The exit status is 2 for a finding, and 1 if the run failed. Ctrl-C heals everything.`,
		Example: `  faultcsi explore statefulset/pg --check ./check.sh --report pg.html
  faultcsi explore --setup 'helm install -n $NAMESPACE db ./chart' --check ./check.sh
  faultcsi explore statefulset/etcd --faults 'disk-*,slow-io' --for 8h --seed 1
  faultcsi explore -- go test ./e2e -run TestBackup`,
		ValidArgsFunction: completeTargets(kube, nil),
	}
	f := addExploreFlags(cmd)
	results := addResultFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.ArgsLenAtDash() >= 0 {
			return exploreCommand(cmd, kube, f, results, args)
		}
		if err := f.complete(cmd, kube, args); err != nil {
			return err
		}
		app := f.Application
		run := report.Run{Title: "faultcsi explore " + cmp.Or(strings.Join(app.Workload, " "), app.Selector, app.Setup)}
		return withRunner(cmd, kube, results, &run, func(runner *scenario.Runner) error {
			return explore.Explore(cmd.Context(), runner, f.Options, &run)
		})
	}
	return cmd
}

func addExploreFlags(cmd *cobra.Command) *exploreFlags {
	f, flags := &exploreFlags{selector: addSelectorFlag(cmd)}, cmd.Flags()
	flags.StringVar(&f.Application.Setup, "setup", "", "a shell `command` that installs the application in $NAMESPACE")
	flags.StringVar(&f.Application.Check, "check", "", "a shell `command` that succeeds while the application works; by default, readiness is the check")
	flags.StringSliceVar(&f.only, "faults", nil, "try only the faults with these `names`, which may be globs")
	flags.StringSliceVar(&f.except, "except", nil, "leave out the faults with these `names`, which may be globs")
	flags.StringSliceVar(&f.calls, "calls", nil, "with a command, fail only the CSI calls with these `names`, which may be globs")
	flags.BoolVar(&f.Destructive, "destructive", false, "allow faults that destroy the data of a running workload")
	flags.BoolVar(&f.NodeWide, "node-wide", false, "allow faults that strike every faultcsi volume of a node")
	flags.DurationVar(&f.Hold, "hold", 0, "hold each fault for at least this long (default 2s or 3s)")
	flags.DurationVar(&f.Application.Patience, "patience", 0,
		fmt.Sprintf("how long a check or a recovery may take, beyond what the pods' probes allow (default %s)", scenario.DefaultPatience))
	flags.IntVar(&f.Parallel, "parallel", 0, "with --setup or a command, run this many trials at once (default: as many as have 12 pods, or 4 of a command)")
	flags.StringVar(&f.Dir, "save", "faultcsi-trials", "save each trial as a scenario in this `directory`")
	flags.DurationVar(&f.For, "for", 0, "draw faults, claims and overlaps at random for this long")
	flags.Int64Var(&f.Seed, "seed", 0, "with --for, the same seed draws the same trials (default: a new one)")
	flags.IntVar(&f.MaxBroken, "max-broken", 1, "with --for, the most replicas to break at once")
	for _, name := range []string{"faults", "except"} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, completeFaults))
	}
	return f
}

// complete checks the flags, and fills in the options that follow from them.
func (f *exploreFlags) complete(cmd *cobra.Command, kube *genericclioptions.ConfigFlags, args []string) (err error) {
	if err := f.check(cmd); err != nil {
		return err
	}
	if f.Choice, err = explore.Choose(f.only, f.except); err != nil {
		return err
	}
	if !cmd.Flags().Changed("seed") {
		f.Seed = rand.Int64N(1e9)
	}
	switch chosen := len(args) > 0 || *f.selector != ""; {
	case f.Application.Setup != "" && chosen:
		return errors.New("give either a running workload or --setup, not both")
	case f.Application.Setup != "":
		return nil
	case !chosen:
		return errors.New("name a running workload, such as statefulset/NAME, or give --setup with a command that installs one")
	}
	s, err := openSession(kube)
	if err != nil {
		return err
	}
	targets, err := s.targets(args, *f.selector)
	f.Application.Namespace, f.Application.Selector = s.namespace, *f.selector
	for _, target := range targets {
		if target == faulttest.Namespace(target.Name) {
			f.Application.Namespace = target.Name
		}
		if *f.selector == "" {
			f.Application.Workload = append(f.Application.Workload, target.String())
		}
	}
	return err
}

func (f *exploreFlags) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	// An empty value is what the shell makes of a variable that is not set.
	for _, name := range []string{"setup", "check", "faults", "calls", "save"} {
		if given(name) && strings.Trim(cmd.Flag(name).Value.String(), "[], \t\r\n") == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	for name, d := range map[string]time.Duration{"hold": f.Hold, "patience": f.Application.Patience} {
		if _, err := scenario.ParseDuration(d.String()); given(name) && err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	switch {
	case given("for") && f.For <= 0, given("parallel") && f.Parallel < 1, f.MaxBroken < 1:
		return errors.New("--for, --parallel and --max-broken must be above zero")
	case f.For == 0 && (given("seed") || given("max-broken")):
		return errors.New("--seed and --max-broken are for a random run: give --for too")
	case f.For > 0 && f.NodeWide:
		return errors.New("a random run has no node-wide faults, since they cannot keep to --max-broken")
	case given("calls") && cmd.ArgsLenAtDash() < 0:
		return errors.New("--calls is for a command after --")
	case f.Parallel > 1 && f.Application.Setup == "" && cmd.ArgsLenAtDash() < 0:
		return errors.New("--parallel needs --setup: a running workload gets one trial at a time")
	}
	return nil
}
