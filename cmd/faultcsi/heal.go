package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newHealCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "heal [TARGET... [FAULT...]]",
		Short: "Remove rules, and return when their damage is undone",
		Long: `Remove the targets' rules, or those of the named faults, and return when their damage
is undone. It says so where damage stays, or a new pod or claim is needed.

With no target, heal the namespace's claims, the volumes of its deleted claims and
the namespace itself. --all heals the nodes as well. Both also let go of the pods that
a killed "inject --restart" or "explore" was holding back.

--require-fired heals all the same, and then fails if a rule that it removed never
fired, or if there was none: the test then proved nothing.

` + targetHelp,
		Example: `  faultcsi heal data
  faultcsi heal data disk-full
  faultcsi heal statefulset/db --require-fired
  faultcsi heal -l app=db
  faultcsi heal --all -A`,
		ValidArgsFunction: completeTargets(kube, completeFaults),
	}
	all := cmd.Flags().Bool("all", false, "heal everything that can strike the namespace, the nodes included")
	requireFired := cmd.Flags().Bool("require-fired", false, "fail, after healing, if a rule never fired")
	scope, bounded, output := addScopeFlags(cmd), addTimeoutFlag(cmd, 2*time.Minute), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (*all || scope.allNamespaces) {
			return errors.New("give either a target or --all and -A, not both")
		}
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		where := scope.scope(s.namespace)
		where.Nodes = *all
		check := func() error { return s.CheckAllFired(ctx, where) }
		heal := func() (faulttest.Healing, error) { return s.HealAll(ctx, where) }
		if len(args) > 0 {
			targets, names, err := s.targetsAndRest(ctx, args, where.Selector)
			if err != nil {
				return err
			}
			check = func() error { return s.CheckFired(ctx, targets, names...) }
			heal = func() (faulttest.Healing, error) { return s.Heal(ctx, targets, names...) }
		}
		var neverFired error
		if *requireFired {
			neverFired = check()
		}
		healing, err := heal()
		if err != nil && len(healing.Changed) > 0 {
			return fmt.Errorf("%w\nRules were removed from %s", err, faulttest.Group(healing.Changed))
		} else if err != nil {
			return err
		}
		if len(args) == 0 && where.Selector == "" {
			err = releasePods(ctx, cmd, kube, where.Namespace)
		}
		return errors.Join(err, output.print(cmd.OutOrStdout(), healing, func() string { return healingText(healing, s.namespace) }), neverFired)
	}
	return cmd
}

func releasePods(ctx context.Context, cmd *cobra.Command, kube *genericclioptions.ConfigFlags, namespace string) error {
	config, err := clusterConfig(kube)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	done, err := pods.Release(ctx, client, namespace)
	for _, line := range done {
		cmd.PrintErrln(line)
	}
	return err
}

func healingText(healing faulttest.Healing, namespace string) string {
	name := func(target faulttest.Target) string {
		if target.Namespace == "" || target.Namespace == namespace {
			return target.String()
		}
		return target.String() + " in " + target.Namespace
	}
	remarks := healing.Remarks()
	var text strings.Builder
	for _, target := range healing.Changed {
		// A remark names a volume by its claim, though the rule may have been on another object.
		concerns := func(remark faulttest.Remark) bool {
			return remark.Target == target || target == faulttest.Namespace(remark.Target.Namespace) || target.Kind == faults.FromVolume
		}
		if slices.ContainsFunc(remarks, concerns) {
			fmt.Fprintf(&text, "%s: rules removed\n", name(target))
		} else {
			fmt.Fprintf(&text, "%s healed\n", name(target))
		}
	}
	for _, remark := range remarks {
		fmt.Fprintf(&text, "%s: %s\n", name(remark.Target), terminal.OneLine(remark.Text))
	}
	return cmp.Or(text.String(), "nothing to heal\n")
}
