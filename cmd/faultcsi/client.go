package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// This file has what the commands on top of pkg/faulttest share.

// session is a client, and the namespace that flags and kubeconfig choose.
type session struct {
	*faulttest.Client
	namespace string
}

// clusterConfig has no fallback to localhost:8080, which kubectl's has.
func clusterConfig(kube *genericclioptions.ConfigFlags) (*rest.Config, error) {
	if raw, err := kube.ToRawKubeConfigLoader().RawConfig(); err == nil && len(raw.Clusters) == 0 {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, errors.New("no cluster is configured: set " + clientcmd.RecommendedConfigPathEnvVar + " or give --kubeconfig")
		}
		return config, nil
	}
	return kube.ToRESTConfig()
}

func openSession(kube *genericclioptions.ConfigFlags) (session, error) {
	config, err := clusterConfig(kube)
	if err != nil {
		return session{}, err
	}
	namespace, _, err := kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return session{}, err
	}
	client, err := faulttest.NewClient(config)
	return session{client, namespace}, err
}

// scopeFlags are kubectl's -A and -l.
type scopeFlags struct {
	allNamespaces bool
	selector      *string
}

func addScopeFlags(cmd *cobra.Command) *scopeFlags {
	var f scopeFlags
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "cover every namespace")
	f.selector = addSelectorFlag(cmd)
	return &f
}

func (f *scopeFlags) given() bool { return f.allNamespaces || *f.selector != "" }

func (f *scopeFlags) scope(namespace string) faulttest.Scope {
	if f.allNamespaces {
		namespace = ""
	}
	return faulttest.Scope{Namespace: namespace, Selector: *f.selector, Nodes: true}
}

// addTimeoutFlag returns a function that bounds the command's context by --timeout.
func addTimeoutFlag(cmd *cobra.Command, byDefault time.Duration) func() (context.Context, context.CancelFunc) {
	timeout := cmd.Flags().Duration("timeout", byDefault, "give up after this long, such as 90s; 0 waits for ever")
	return func() (context.Context, context.CancelFunc) {
		if *timeout == 0 {
			return context.WithCancel(cmd.Context())
		}
		return context.WithTimeout(cmd.Context(), *timeout)
	}
}

// format is the value of -o. The zero value is text for people.
type format string

func addFormatFlag(cmd *cobra.Command) *format {
	var f format
	cmd.Flags().VarP(&f, "output", "o", "print json or yaml")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)))
	return &f
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if *f = format(strings.ToLower(text)); *f != "json" && *f != "yaml" {
		return errors.New("choose json or yaml")
	}
	return nil
}

// print writes value in the chosen format, or else what asText returns.
func (f *format) print(out io.Writer, value any, asText func() string) error {
	var document []byte
	var err error
	switch *f {
	case "json":
		document, err = json.MarshalIndent(value, "", "  ")
		document = append(document, '\n')
	case "yaml":
		// YAML takes fewer control characters than JSON leaves as they are.
		if document, err = json.Marshal(value); err == nil {
			document, err = yaml.JSONToYAML([]byte(terminal.Escape(string(document))))
		}
	default:
		document = []byte(asText())
	}
	if err == nil {
		_, err = out.Write(document)
	}
	return err
}

// needs is an argument check whose error shows how the command is used.
func needs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

const unlimited = -1
