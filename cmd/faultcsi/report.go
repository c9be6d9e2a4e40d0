package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

func newReportCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [NAMESPACE]",
		Short: "Draw what happened in a namespace as a web page",
		Long: `Draw a namespace's faults, readiness, restarts, events and CSI calls on one timeline, in
a web page that needs no other file. It works from what the cluster still holds, so run
it soon after your test, and before the namespace is deleted.

The page goes to standard output unless --report names a file.`,
		Example: `  faultcsi report -n shop --report shop.html
  faultcsi report shop --since 10m > shop.html`,
		Args:              needs(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	page := cmd.Flags().String("report", "", "write the page to this `file`")
	since := cmd.Flags().Duration("since", 0, "go back only this far, such as 10m")
	output := addFormatFlag(cmd)
	bounded := addTimeoutFlag(cmd, time.Minute)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *since < 0 {
			return errors.New("--since is a time such as 10m, and cannot be negative")
		}
		if *page == "" && *output == "" && term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("say where the page goes: --report FILE.html")
		}
		if err := checkWritable(*page); err != nil {
			return err
		}
		cluster, namespace, err := openNamespace(kube, args)
		if err != nil {
			return err
		}
		ctx, cancel := bounded()
		defer cancel()
		if err := cluster.Faults.CheckInstalled(ctx); err != nil {
			return err
		}
		// Any other error shows again below, or only means that the user is confined to the namespace.
		if _, err := cluster.Kube.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return fmt.Errorf("there is no namespace %s: a deleted one takes its events with it, so make the report first", namespace)
		}
		var start time.Time
		if *since > 0 {
			start = time.Now().Add(-*since)
		}
		past, err := timeline.Rebuild(ctx, cluster, namespace, start)
		if err != nil {
			return err
		}
		run := report.Run{
			Title: "faultcsi report", Start: past.Start, Duration: past.End.Sub(past.Start),
			Trials: []report.Trial{{Title: "namespace/" + namespace, Timeline: past}},
		}
		if *page == "" && *output == "" {
			return report.WriteHTML(cmd.OutOrStdout(), run)
		}
		return errors.Join(
			writeResult(*page, run, report.WriteHTML),
			output.print(cmd.OutOrStdout(), past, func() string { return "wrote " + *page + "\n" }))
	}
	return cmd
}

// openNamespace takes the namespace from an argument if there is one, and else as kubectl does.
func openNamespace(kube *genericclioptions.ConfigFlags, args []string) (*sandbox.Cluster, string, error) {
	config, err := clusterConfig(kube)
	if err != nil {
		return nil, "", err
	}
	namespace, chosen, err := kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, "", err
	}
	if len(args) > 0 {
		kind, name, hasKind := strings.Cut(args[0], "/")
		if !hasKind {
			kind, name = "ns", kind
		}
		switch {
		case kind != "ns" && kind != "namespace" && kind != "namespaces" || name == "" || strings.ContainsAny(name, "./"):
			return nil, "", fmt.Errorf("%s is not a namespace; to name the page's file, give --report %[1]s", args[0])
		case chosen && name != namespace:
			return nil, "", fmt.Errorf("name one namespace, not both %s and %s", namespace, name)
		}
		namespace = name
	}
	cluster, err := sandbox.Connect(config)
	return cluster, namespace, err
}
