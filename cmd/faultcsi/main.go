// Command faultcsi is a CSI driver whose volumes fail on request, and the
// client that asks them to. Installed as kubectl-faultcsi it is a kubectl plugin.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/internal/names"
)

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // A terminal that closes sends two, and neither means "at once".
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	// The first signal starts the clean-up, and a second ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(report.ExitCode(execute(ctx, newRootCommand())))
}

// execute runs a command and prints its error. All that it prints is escaped.
func execute(ctx context.Context, root *cobra.Command) error {
	root.SetOut(terminal.Escaping(root.OutOrStdout()))
	root.SetErr(terminal.Escaping(root.ErrOrStderr()))
	err := root.ExecuteContext(ctx)
	// A request that ran out of time would else say only "context deadline exceeded".
	if request, ok := errors.AsType[*url.Error](err); ok && request.Timeout() {
		err = fmt.Errorf("%w\nThe API server did not answer in time. Try again, or allow a longer timeout", err)
	}
	if err != nil {
		root.PrintErrln("error:", err)
	}
	return err
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "faultcsi",
		Short:         "A CSI driver whose volumes fail on request",
		Version:       names.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl faultcsi"}
	}
	// Only the kubectl flags that matter here; the rest stay nil and unlisted.
	kube := &genericclioptions.ConfigFlags{
		KubeConfig: new(string), Context: new(string), Namespace: new(string),
		Impersonate: new(string), Timeout: new("0"),
	}
	kube.AddFlags(root.PersistentFlags())
	root.AddCommand(
		newInstallCommand(kube),
		newUninstallCommand(kube),
		newInjectCommand(kube),
		newHealCommand(kube),
		newStatusCommand(kube),
		newWaitCommand(kube),
		newTraceCommand(kube),
		newFaultsCommand(kube),
		newLintCommand(kube),
		newReproduceCommand(kube),
		newReportCommand(kube),
		newExploreCommand(kube),
		newRunCommand(kube),
	)
	root.AddCommand(daemonCommands()...)
	return root
}
