package reproduce

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// This file has the steps that run a command in the pod.

const witnessBytes = 64 << 10

// witness is where write-data puts its random bytes.
func (p *Player) witness() string {
	if mode, _, _ := unstructured.NestedString(p.example.Claim.Object, "spec", "volumeMode"); mode == "Block" {
		return "/dev/data"
	}
	return "/data/witness"
}

func (p *Player) checksumScript() string {
	return fmt.Sprintf("set -o pipefail; head -c %d %s | sha256sum", witnessBytes, p.witness())
}

func (p *Player) shell(ctx context.Context, script string) (string, error) {
	if err := p.running(ctx); err != nil {
		return "", err
	}
	return p.box.Shell(ctx, p.pod, script)
}

func (p *Player) writeData(ctx context.Context, _ Step) (err error) {
	write := fmt.Sprintf("dd if=/dev/urandom of=%s bs=%d count=1 iflag=fullblock conv=fsync status=none || exit; ", p.witness(), witnessBytes)
	if p.checksum, err = p.shell(ctx, write+p.checksumScript()); err != nil {
		return err
	}
	p.oldWarnings, err = p.box.Warnings(ctx)
	return err
}

func (p *Player) checkData(ctx context.Context, _ Step) error {
	checksum, err := p.shell(ctx, p.checksumScript())
	if err != nil {
		return err
	}
	if checksum != p.checksum {
		return fmt.Errorf("%s has the checksum %q, but was written with %q", p.witness(), checksum, p.checksum)
	}
	p.found("healed: the pod runs, and reads back what was written")
	return nil
}

func (p *Player) run(ctx context.Context, step Step) error {
	_, err := p.shell(ctx, step.Argument)
	return err
}

func (p *Player) recover(ctx context.Context, step Step) error {
	return poll.Until(ctx, "the command to succeed", func() error { return p.run(ctx, step) })
}

func (p *Player) probe(ctx context.Context, step Step) error {
	expected := cmp.Or(step.Expected, p.example.Fault.Symptom.Text)
	return poll.Until(ctx, fmt.Sprintf("the output %q", expected), func() error {
		output, err := p.shell(ctx, step.Argument)
		if !Shows(output, expected) {
			return cmp.Or(err, fmt.Errorf("the output is %q", output))
		}
		p.found("in the pod: $ %s\n%s", step.Argument, output)
		return nil
	})
}
