package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// Cobra adds the completion command. This file supplies the words.

// completeTargets completes targets until a fault is named. What follows the first
// target is also left to rest, unless that is nil.
func completeTargets(kube *genericclioptions.ConfigFlags, rest cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		selector, _ := cmd.Flags().GetString("selector") // a command may have no -l
		_, rules := splitAtRules(args, selector)
		if rest != nil && (len(rules) > 0 || selector != "") {
			return rest(cmd, rules, typed)
		}
		var words []cobra.Completion
		if rest != nil && len(args) > 0 {
			words, _ = rest(cmd, nil, typed)
		}
		return append(words, targetWords(cmd.Context(), kube, typed)...), cobra.ShellCompDirectiveNoFileComp
	}
}

// targetWords keeps the spelling of a kind that is already typed. A shell has no place for errors.
func targetWords(ctx context.Context, kube *genericclioptions.ConfigFlags, typed string) (words []cobra.Completion) {
	s, err := openSession(kube)
	if err != nil {
		return nil
	}
	prefix := typed[:strings.Index(typed, "/")+1]
	like, _ := faulttest.ParseTarget(s.namespace, prefix+"any")
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	targets, _ := s.Targets(ctx, faulttest.Scope{Namespace: s.namespace, Nodes: true})
	for _, target := range targets {
		if target.Kind == like.Kind {
			words = append(words, prefix+target.Name)
		} else if prefix == "" && typed != "" {
			words = append(words, target.String())
		}
	}
	return startingWith(typed, words)
}

func completeFaults(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var words []cobra.Completion
	for _, fault := range faults.All() {
		words = append(words, cobra.CompletionWithDesc(fault.Name, fault.Summary))
	}
	return startingWith(typed, words), cobra.ShellCompDirectiveNoFileComp
}

// completeRule offers the last fault's options, their values, or another fault.
func completeRule(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var options []faults.Option
	for _, arg := range args {
		if fault, err := faults.Lookup(arg); err == nil {
			options = fault.AllOptions()
		}
	}
	name, _, hasValue := strings.Cut(typed, "=")
	var words []cobra.Completion
	for _, option := range options {
		if !hasValue {
			words = append(words, cobra.CompletionWithDesc(option.Name+"=", option.Help))
		} else if option.Name == name {
			for _, choice := range option.Choices {
				words = append(words, typed[:strings.LastIndexAny(typed, "=,")+1]+choice)
			}
		}
	}
	if words = startingWith(typed, words); hasValue {
		return words, cobra.ShellCompDirectiveNoFileComp
	} else if len(words) > 0 {
		return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return completeFaults(cmd, args, typed)
}

func startingWith(typed string, words []cobra.Completion) []cobra.Completion {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) })
}
