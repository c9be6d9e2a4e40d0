package reproduce

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// stepTimeout outlasts kubelet's two-minute deadline and its longest backoff.
const stepTimeout = 3 * time.Minute

// UnsuitableError says what the cluster lacks for an example.
type UnsuitableError struct{ Needs string }

func (e *UnsuitableError) Error() string { return "needs " + e.Needs }

// Player takes the steps of one example in one sandbox.
type Player struct {
	// Findings is what the steps so far have seen, a line each.
	Findings []string

	box     *sandbox.Sandbox
	example *Example

	pod         string // the pod that steps act on
	node        string // where the last pod ran
	volume      string // the claim's PersistentVolume, once known
	faultedNode string // the node that has a rule of ours
	checksum    string // of the data that write-data wrote

	// oldWarnings came before the pod had written its data, and say nothing of what follows.
	oldWarnings []corev1.Event
}

// NewPlayer prepares to play an example, which it may then change.
func NewPlayer(box *sandbox.Sandbox, example *Example) *Player {
	return &Player{box: box, example: example, pod: "app"}
}

// Start creates the example's objects, but for those that a step creates. The
// claim has its rules from the start unless a step injects them.
func (p *Player) Start(ctx context.Context) error {
	for _, object := range p.example.Objects {
		if !p.box.Serves(object) {
			return &UnsuitableError{Needs: "the kind " + object.GetKind() + " (install its CRD and controller)"}
		}
		if object.GetKind() == "StorageClass" {
			p.makeClassPrivate(object)
		}
	}
	for _, object := range p.example.Objects {
		if p.example.createdLater(object) {
			continue
		}
		if object == p.example.Claim && p.example.hasStep("inject") {
			object = withoutRules(object)
		}
		if err := p.box.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// makeClassPrivate renames a class, so that two runs on one cluster do not share it.
func (p *Player) makeClassPrivate(class *unstructured.Unstructured) {
	private := p.box.Namespace
	for _, object := range p.example.Objects {
		if spec, ok := object.Object["spec"].(map[string]any); ok && spec["storageClassName"] == class.GetName() {
			spec["storageClassName"] = private
		}
	}
	class.SetName(private)
}

func withoutRules(claim *unstructured.Unstructured) *unstructured.Unstructured {
	claim = claim.DeepCopy()
	unstructured.RemoveNestedField(claim.Object, "metadata", "annotations", faults.RulesKey)
	return claim
}

// Do takes one step.
func (p *Player) Do(ctx context.Context, step Step) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := verbs[step.Verb].do(p, ctx, step); err != nil {
		return fmt.Errorf("%s: %w", step.Verb, err)
	}
	return nil
}

// HealNode takes the example's rule off its node, if it is still there. All
// else that a player makes goes with its sandbox.
func (p *Player) HealNode(ctx context.Context) error {
	if p.faultedNode == "" {
		return nil
	}
	_, err := p.box.Faults.Heal(ctx, faulttest.Node(p.faultedNode), p.example.Fault.Name)
	if err == nil {
		p.faultedNode = ""
	}
	return err
}

func (p *Player) found(format string, args ...any) {
	p.Findings = append(p.Findings, fmt.Sprintf(format, args...))
}

func (p *Player) claim() faulttest.Target {
	return faulttest.Claim(p.box.Namespace, p.example.Claim.GetName())
}

func (p *Player) inject(ctx context.Context, _ Step) error {
	_, err := p.box.Faults.Inject(ctx, p.claim(), p.example.Rules())
	return err
}

func (p *Player) injectNode(ctx context.Context, step Step) error {
	if err := p.running(ctx); err != nil {
		return err
	}
	p.faultedNode = p.node
	_, err := p.box.Faults.Inject(ctx, faulttest.Node(p.node), step.Argument)
	return err
}

// heal first makes sure that the fault fired: else the symptom had another cause.
func (p *Player) heal(ctx context.Context, _ Step) error {
	if p.faultedNode != "" {
		if _, err := p.box.Faults.Wait(ctx, faulttest.Node(p.faultedNode), p.example.Fault.Name, 1); err != nil {
			return err
		}
		return p.HealNode(ctx)
	}
	if _, err := p.box.Faults.Wait(ctx, p.claim(), p.example.Fault.Name, 1); err != nil {
		return err
	}
	_, err := p.box.Faults.Heal(ctx, p.claim())
	return err
}

// running waits for the pod, and notes where it runs and on which volume.
func (p *Player) running(ctx context.Context) error {
	pod, err := p.box.WaitRunning(ctx, p.pod)
	if err != nil {
		return err
	}
	p.node = pod.Spec.NodeName
	if claim, err := p.box.Kube.CoreV1().PersistentVolumeClaims(p.box.Namespace).Get(ctx, p.example.Claim.GetName(), metav1.GetOptions{}); err == nil {
		p.volume = claim.Spec.VolumeName
	}
	return nil
}
