package scenario

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file has the steps that run the user's commands.

// shell tells commands when they should not hold lost data against the application.
func (p *player) shell() Shell {
	mayLose := ""
	if slices.ContainsFunc(p.injections, func(in *injection) bool { return in.rule.Fault.LosesSynced }) {
		mayLose = "1"
	}
	return Shell{Env: append(slices.Clone(p.env), "MAY_LOSE_DATA="+mayLose)}
}

func (p *player) setup(ctx context.Context, step Step) error {
	p.installed = true
	if err := p.createObjects(ctx); err != nil {
		return err
	}
	if p.job.Setup == "" {
		return nil
	}
	shell, installing := p.shell(), make(chan error, 1)
	p.installing = installing
	go func() {
		ctx, cancel := context.WithTimeoutCause(p.life, step.Timeout, fmt.Errorf("not done in %s", step.Timeout))
		defer cancel()
		_, err := shell.Run(ctx, p.job.Setup)
		installing <- err
	}()
	if len(p.injections) > 0 {
		return nil // A command that waits for its pods cannot end until the rules are healed.
	}
	return p.awaitSetup(ctx)
}

func (p *player) awaitSetup(ctx context.Context) error {
	if p.installing == nil {
		return nil
	}
	select {
	case err := <-p.installing:
		if p.installing = nil; err != nil {
			return fmt.Errorf("the setup command failed: %w", err)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the setup command: %w", context.Cause(ctx))
	}
}

func (p *player) runCheck(ctx context.Context) error {
	began := time.Now()
	_, err := p.shell().Run(ctx, p.job.Check)
	if p.life.Err() == nil {
		p.recorder.Checked(began, err)
	}
	if err != nil {
		p.runner.Progress.Step(p.name, "the check fails: "+err.Error())
	}
	return err
}

func (p *player) run(ctx context.Context, step Step) error {
	output, err := p.shell().Run(ctx, step.Argument)
	return judgeOutput(step, output, err)
}

func (p *player) exec(ctx context.Context, step Step) error {
	pod, err := p.pod(ctx, step)
	if err != nil {
		return err
	}
	output, err := p.execIn(ctx, pod, step.Argument)
	return judgeOutput(step, output, err)
}

// mainContainer is the one that kubectl would choose.
func mainContainer(pod *corev1.Pod) string {
	if name := pod.Annotations["kubectl.kubernetes.io/default-container"]; name != "" {
		return name
	}
	return pod.Spec.Containers[0].Name
}

// judgeOutput goes by what a command printed if the step expects something, and else by its exit status.
func judgeOutput(step Step, output string, err error) error {
	switch {
	case step.Expect == "" && err == nil, step.Expect != "" && Shows(output, step.Expect):
		return nil
	case step.Expect != "":
		err = fmt.Errorf("it did not print %q, but %q", step.Expect, lastLines(output))
	}
	return &unhealthyError{cause: fmt.Errorf("%s: %w", step.Argument, err), allReady: true}
}
