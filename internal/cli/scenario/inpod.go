package scenario

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/poll"
)

// This file has the steps that try a volume from inside its pod.

// inPod runs a script in the step's pod, once that runs. The error quotes the end of the output.
func (p *player) inPod(ctx context.Context, step Step, script string) (string, error) {
	pod, err := p.pod(ctx, step)
	if err != nil {
		return "", err
	}
	return p.execIn(ctx, pod, script)
}

func (p *player) execIn(ctx context.Context, pod *corev1.Pod, script string) (string, error) {
	output, err := p.box.Exec(ctx, pod.Name, mainContainer(pod), "sh", "-c", "exec 2>&1\n"+script)
	if err != nil && output != "" {
		err = fmt.Errorf("%w: %s", err, lastLines(output))
	}
	return output, err
}

// until is exec, again and again until it passes.
func (p *player) until(ctx context.Context, step Step) error {
	return failedCheck(poll.Until(ctx, "the command", func() error {
		output, err := p.inPod(ctx, step, step.Argument)
		if err = judgeOutput(step, output, err); err == nil && step.Expect != "" {
			p.note("in the pod: $ %s\n%s", step.Argument, output)
		}
		return err
	}))
}

// failedCheck makes an error, if there is one, count against the application.
func failedCheck(err error) error {
	if err == nil {
		return nil
	}
	return &unhealthyError{cause: err, allReady: true}
}

const witnessBytes = 64 << 10

// witnessIn returns where write-data puts its random bytes: in the pod's first claim.
func witnessIn(pod *corev1.Pod) (string, error) {
	isClaim := func(name string) bool {
		return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == name && (v.PersistentVolumeClaim != nil || v.Ephemeral != nil)
		})
	}
	for _, container := range pod.Spec.Containers {
		if container.Name != mainContainer(pod) {
			continue
		}
		if i := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return isClaim(m.Name) }); i >= 0 {
			return path.Join(container.VolumeMounts[i].MountPath, "witness"), nil
		}
		if len(container.VolumeDevices) > 0 {
			return container.VolumeDevices[0].DevicePath, nil
		}
	}
	return "", fmt.Errorf("the container %s of pod/%s has no claim", mainContainer(pod), pod.Name)
}

// witnessChecksum first runs a script, in which $witness is the file.
func (p *player) witnessChecksum(ctx context.Context, step Step, first string) (string, error) {
	pod, err := p.pod(ctx, step)
	if err != nil {
		return "", err
	}
	witness, err := witnessIn(pod)
	if err != nil {
		return "", err
	}
	return p.execIn(ctx, pod, fmt.Sprintf("witness=%s\n%s\nset -o pipefail; head -c %d \"$witness\" | sha256sum", report.ShellQuote(witness), first, witnessBytes))
}

func (p *player) writeData(ctx context.Context, step Step) (err error) {
	write := fmt.Sprintf(`dd if=/dev/urandom of="$witness" bs=%d count=1 iflag=fullblock conv=fsync status=none || exit`, witnessBytes)
	if p.checksum, err = p.witnessChecksum(ctx, step, write); err != nil {
		return err
	}
	p.oldWarnings, err = p.box.Warnings(ctx)
	return err
}

func (p *player) checkData(ctx context.Context, step Step) error {
	checksum, err := p.witnessChecksum(ctx, step, "")
	if err == nil && checksum != p.checksum {
		err = fmt.Errorf("the data has the checksum %q, but was written with %q", checksum, p.checksum)
	}
	if err == nil {
		p.note("healed: the pod runs, and reads back what was written")
	}
	return failedCheck(err)
}
