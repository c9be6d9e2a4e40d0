package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/workload"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// level is how far a volume is set up. Call i of SetUp takes it to level i+1.
type level int

const (
	absent level = iota
	created
	attached
	staged
	published
)

// modelRule is a rule simple enough to predict.
type modelRule struct {
	text string
	rpc  faults.RPC
	// left is how many more times it fires.
	left int
	// works says that the work is done before the error, and lies that the
	// call answers OK with none done.
	works, lies bool
}

// model is what one volume should be.
type model struct {
	*workload.Workload
	level level
	// stamp is the last write, or zero.
	stamp int
	rule  modelRule
	// owed is the level that healing must bring the volume down to, or absent.
	owed level
	// restages is set when a reboot has taken a staging mount, which publish
	// then makes again by itself.
	restages bool
}

// levelOf also reports whether the call sets its level up.
func levelOf(rpc faults.RPC) (level, bool) {
	if i := slices.Index(drivertest.SetUp, rpc); i >= 0 {
		return level(i + 1), true
	}
	return published - level(slices.Index(drivertest.TearDown, rpc)), false
}

// work is the healthy driver: a step needs the one before, cannot be undone
// under the one after, and can be repeated.
func (m *model) work(rpc faults.RPC) (ok bool) {
	at, up := levelOf(rpc)
	switch {
	case up && (m.level >= at-1 || m.restages):
		m.level = max(m.level, at)
	case !up && m.level <= at:
		m.level = min(m.level, at-1)
	default:
		return false
	}
	m.restages = m.restages && m.level == attached && rpc != faults.NodeUnstageVolume
	if m.level == absent {
		*m = model{Workload: m.Workload}
	}
	return true
}

func (m *model) call(rpc faults.RPC) (ok bool) {
	at, up := levelOf(rpc)
	if m.rule.rpc == rpc && m.rule.left > 0 && (!m.rule.lies || m.level >= at) {
		if m.rule.left--; m.rule.lies {
			m.owed = at - 1
			return true
		}
		if m.rule.works {
			m.work(rpc)
		}
		return false
	}
	if ok = m.work(rpc); ok && m.owed == at-1 && (up || m.level < at) {
		m.owed = absent
	}
	return ok
}

// heal pays what is owed. It reports false if that must wait, as unstaging
// must while the volume is published.
func (m *model) heal() bool {
	if m.owed != absent && m.level > m.owed+1 {
		return false
	}
	if m.owed != absent {
		m.level, m.owed, m.restages = min(m.level, m.owed), absent, false
	}
	return true
}

func (m *model) drawRule(random *rand.Rand) modelRule {
	calls := slices.Concat(drivertest.SetUp[1:], drivertest.TearDown)
	rule := modelRule{rpc: calls[random.IntN(len(calls))], left: 1 + random.IntN(3)}
	switch random.IntN(5) {
	case 0:
		return modelRule{text: faults.None}
	case 1:
		rule.text = fmt.Sprintf("error rpc=%s code=Unavailable", rule.rpc)
	case 2:
		rule.text, rule.works = fmt.Sprintf("error rpc=%s code=Unavailable when=after", rule.rpc), true
	case 3:
		rule.text, rule.rpc, rule.lies = "volume-in-use", faults.ControllerUnpublishVolume, true
	default:
		rule.text, rule.rpc, rule.lies = "leaked-mount", faults.NodeUnstageVolume, true
		if m.Capability.GetBlock() != nil {
			rule.rpc = "" // It is refused.
		}
	}
	rule.text += fmt.Sprintf(" times=%d id=%d", rule.left, random.Uint32())
	return rule
}

// check compares the model with the kernel.
func (m *model) check() error {
	isBlock := m.Capability.GetBlock() != nil
	got := fmt.Sprint(len(m.Devices()) == 1, m.IsMounted(m.Staging), m.IsMounted(m.Target))
	if want := fmt.Sprint(m.level >= attached, m.level >= staged && !isBlock, m.level == published); got != want {
		return fmt.Errorf("%s: attached, staged and published are %s, want %s", m.Name, got, want)
	}
	if m.level == published && m.stamp > 0 {
		return checkData(m.Volume, stamp(m.Volume, m.stamp))
	}
	return nil
}

func (m *model) step(t *testing.T, random *rand.Rand, n int) string {
	t.Helper()
	var rpc faults.RPC
	switch choice := random.IntN(10); {
	case choice == 0 && m.level > absent:
		if !m.heal() {
			return "nothing"
		}
		m.rule = m.drawRule(random)
		m.SetRules(m.rule.text)
		return m.rule.text
	case choice < 3 && m.level == published:
		m.stamp = n
		drivertest.Must(t, writeStamp(m.Volume, n))
		return "write"
	case choice < 6 && m.level < published:
		rpc = drivertest.SetUp[m.level]
	case choice < 7 && m.level > absent:
		rpc = drivertest.TearDown[published-m.level]
	default:
		rpc = slices.Concat(drivertest.SetUp, drivertest.TearDown)[random.IntN(8)]
	}
	from := m.level
	if want, err := m.call(rpc), m.Call(t.Context(), rpc); want != (err == nil) {
		t.Fatalf("step %d: %s of %s at level %d under %q gave %v", n, rpc, m.Name, from, m.rule.text, err)
	}
	return string(rpc)
}

// try takes the volume, whatever its past, through a fault of the catalogue. The
// workload requires the fault's symptom, and leaves the volume healed and published.
func (m *model) try(rule workload.Rule) {
	if m.level > absent {
		m.SetRules(faults.None)
	}
	m.Try(rule)
	m.StopPod()
	if rule.NeedsNewVolume() {
		m.stamp = 0
	}
	*m = model{Workload: m.Workload, level: published, stamp: m.stamp}
}

func TestAgainstAModel(t *testing.T) {
	node := workload.StartNode(t)
	random := rand.New(rand.NewPCG(*seed, 0))
	var models []*model
	for _, filesystem := range []faults.Filesystem{faults.Ext4, faults.XFS, faults.RawBlock} {
		kind := workload.Kind{Shape: faults.Shape{Filesystem: filesystem}}
		models = append(models, &model{Workload: node.Workload(t, kind.String(), kind)})
	}
	// The default number of steps goes through the whole catalogue.
	catalogue := shuffled(random, faults.All())
	stepsPerFault := max(1, defaultSteps/len(catalogue))
	for n := 1; n <= *steps; n++ {
		var did string
		switch choice := random.IntN(40); {
		case n%stepsPerFault == 0:
			rule := workload.UsualRule(catalogue[n/stepsPerFault%len(catalogue)], workload.InMutable, fmt.Sprint("id=", n))
			pick(random, models, func(m *model) bool { return rule.CanFire(m.Kind) }).try(rule)
			did = rule.String()
		case choice == 0:
			node.Restart()
			did = "restart"
		case choice == 1:
			node.Reboot()
			did = "reboot"
			for _, m := range models {
				m.restages = m.restages || m.level >= staged && m.Capability.GetBlock() == nil
				m.level = min(m.level, attached)
			}
		default:
			did = models[random.IntN(len(models))].step(t, random, n)
		}
		for _, m := range models {
			if err := m.check(); err != nil {
				t.Fatalf("step %d, %s: %v", n, did, err)
			}
		}
	}
	for _, m := range models {
		if m.level > absent {
			m.SetRules(faults.None).Down()
		}
	}
	node.Finish()
}
