package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func newHealCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "heal [TARGET [FAULT...]]",
		Short: "Remove rules, and return when their damage is undone",
		Long: `Remove a target's rules, or those of the named faults, and return when their damage
is undone. It says so where damage stays, or a new pod or claim is needed.

With no target, heal the namespace's claims, the volumes of its deleted claims and
the namespace itself. --all heals the nodes as well.

` + targetHelp,
		Example: `  faultcsi heal data
  faultcsi heal data disk-full
  faultcsi heal -l app=db
  faultcsi heal --all -A`,
		ValidArgsFunction: completeTarget(kube, completeFaults),
	}
	all := cmd.Flags().Bool("all", false, "heal everything that can strike the namespace, the nodes included")
	scope, bounded, output := addScopeFlags(cmd), addTimeoutFlag(cmd, 2*time.Minute), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (*all || scope.given()) {
			return errors.New("give either a target or --all, -A and -l, not both")
		}
		s, err := openSession(kube)
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		var healing faulttest.Healing
		if len(args) == 0 {
			where := scope.scope(s.namespace)
			where.Nodes = *all
			healing, err = s.HealAll(ctx, where)
		} else if target, parseErr := faulttest.ParseTarget(s.namespace, args[0]); parseErr != nil {
			return parseErr
		} else {
			healing, err = s.Heal(ctx, target, args[1:]...)
		}
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), healing, func() string { return healingText(healing, s.namespace) })
	}
	return cmd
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
		fmt.Fprintf(&text, "%s: %s\n", name(remark.Target), oneLine(remark.Text))
	}
	return cmp.Or(text.String(), "nothing to heal\n")
}
