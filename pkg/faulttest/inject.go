package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Inject adds rules to those that the target has or inherits, and returns once
// the driver has them in force. If there is no volume yet it returns at once, and
// reports them as pending.
//
// If a rule is refused, or cannot take effect on the running pod, Inject takes
// back all that it added and returns [ErrRefused].
func (c *Client) Inject(ctx context.Context, target Target, text string) ([]Report, error) {
	rules, err := parseFor(target, text)
	if err != nil {
		return nil, err
	}
	all, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	var added []faults.Rule
	_, err = c.rewrite(ctx, c.one(target), true, func(subjects []*subject) (edits []edit, err error) {
		edits, added, err = all.planAddition(subjects[0], target, rules)
		return edits, err
	})
	if err != nil {
		return nil, err
	}

	var reports []Report
	set := time.Now()
	err = poll(ctx, c.one(target), func(subjects []*subject) error {
		subjects = reachedBy(target, subjects)
		reports = only(all.reports(subjects), among(rules))
		return c.checkInForce(ctx, subjects, target, rules, set)
	})
	if errors.Is(err, ErrRefused) && len(added) > 0 {
		_, undoErr := c.remove(ctx, all, target, among(added))
		err = errors.Join(err, undoErr)
	}
	return reports, err
}

func parseFor(target Target, text string) ([]faults.Rule, error) {
	rules, err := faults.Parse(text)
	if err != nil {
		return nil, err
	}
	if len(rules) == 0 {
		return nil, errors.New("there is no rule to inject: to remove rules, use heal")
	}
	for _, rule := range rules {
		if err := rule.CheckSource(target.Kind); err != nil {
			return nil, refusal(rule, target, err.Error())
		}
	}
	return rules, nil
}

func refusal(rule faults.Rule, target Target, reason string) error {
	return fmt.Errorf("%s %w on %s: %s", rule, ErrRefused, target, reason)
}

// among accepts the given rules, however they are spelt.
func among(rules []faults.Rule) filter {
	return func(rule faults.Rule) bool {
		return slices.ContainsFunc(rules, func(r faults.Rule) bool { return r.String() == rule.String() })
	}
}

func (all classes) planAddition(s *subject, target Target, rules []faults.Rule) (edits []edit, added []faults.Rule, err error) {
	if err := all.checkOurs(s); err != nil {
		return nil, nil, err
	}
	index := max(s.index(target.Kind), 0)
	if _, source := s.annotated(0); source == faults.FromVolume {
		index = 0 // what is written further down would be hidden
	}
	holder, text := s.layers()[index], all.current(s, index)
	present, err := holder.parse(text)
	if err != nil {
		return nil, nil, fmt.Errorf(`the rules already set on %s are invalid; "faultcsi heal %s" removes them: %w`, holder, target, err)
	}
	if len(present) == 0 {
		text = ""
	}
	status, _ := s.status()
	for _, rule := range rules {
		if among(present)(rule) {
			if found, _ := findRule(status, rule); s.answered() && found.State == faults.Done {
				return nil, nil, refusal(rule, target, "it is already set and has finished: give it a new id= to fire it again")
			}
			continue
		}
		// Appending keeps the comments and spelling of what is there.
		text = strings.TrimLeft(strings.TrimRight(text, "\r\n")+"\n"+rule.String(), "\n")
		added, present = append(added, rule), append(present, rule)
	}
	if len(added) == 0 {
		return nil, nil, nil
	}
	if _, err := faults.Parse(text); err != nil {
		return nil, nil, fmt.Errorf("with those already set on %s: %w", holder, err)
	}
	return []edit{{holder, map[string]*string{faults.RulesKey: &text}}}, added, nil
}

func findRule(status faults.Status, rule faults.Rule) (faults.RuleStatus, bool) {
	i := slices.IndexFunc(status.Rules, func(r faults.RuleStatus) bool { return r.Rule == rule.String() && !r.Removed })
	if i < 0 {
		return faults.RuleStatus{}, false
	}
	return status.Rules[i], true
}

// checkInForce succeeds when the driver has answered for every subject, and
// each rule is accepted by one of those that it is meant for.
func (c *Client) checkInForce(ctx context.Context, subjects []*subject, target Target, rules []faults.Rule, set time.Time) error {
	for _, s := range subjects {
		if s.served() && !s.answered() {
			return s.awaitAnswer()
		}
	}
	for _, rule := range rules {
		var refusals []error
		var meant int
		for _, s := range subjects {
			if !s.served() || target.Kind == faults.FromNamespace && !namesClaim(rule, s) {
				continue
			}
			meant++
			if err := c.checkRule(ctx, s, rule, set); errors.Is(err, ErrRefused) {
				refusals = append(refusals, err)
			} else if err != nil {
				return err
			}
		}
		if meant > 0 && len(refusals) == meant {
			return errors.Join(refusals...)
		}
	}
	return nil
}

// reachedBy drops the volumes of deleted claims, which keep their last rules
// whatever their namespace says.
func reachedBy(target Target, subjects []*subject) []*subject {
	if target.Kind != faults.FromNamespace {
		return subjects
	}
	return slices.DeleteFunc(slices.Clone(subjects), (*subject).released)
}

func namesClaim(rule faults.Rule, s *subject) bool {
	status, _ := s.status()
	return rule.CheckNames(s.home().Name, status.Node) == nil
}

// checkRule returns nil if a subject's status shows the rule in force.
func (c *Client) checkRule(ctx context.Context, s *subject, rule faults.Rule, set time.Time) error {
	status, _ := s.status()
	found, listed := findRule(status, rule)
	refuse := func(reason string) error { return refusal(rule, s.home().Target, reason) }
	switch {
	case status.Error != "":
		return refuse(status.Error)
	case !listed:
		return refuse(fmt.Sprintf("the rules on the %s override it; heal or change those", status.Source))
	case found.State == faults.Refused:
		return refuse(found.Reason)
	case found.State == faults.Pending:
		if inUse, _ := c.inUse(ctx, s); inUse {
			return refuse(found.Reason)
		}
	case found.State == faults.Armed && strikesAtOnce(rule):
		// If we may not see the pods, the next status tells whether one runs.
		if inUse, known := c.inUse(ctx, s); inUse || !known && time.Since(set) < statusLag {
			return notYet("%s is set on %s, but its damage is not made yet", rule, s.home())
		}
	}
	return nil
}

// strikesAtOnce reports whether a rule waits for nothing but a running pod.
func strikesAtOnce(rule faults.Rule) bool {
	return rule.Fault.Damage != nil && !slices.ContainsFunc([]string{"after", "skip", "probability"}, func(option string) bool {
		_, set := rule.Value(option)
		return set
	})
}

// inUse is true for a node, and for a claim that a running pod uses.
func (c *Client) inUse(ctx context.Context, s *subject) (inUse, known bool) {
	if s.claim == nil {
		return s.node != nil, true
	}
	pods, err := c.podsUsing(ctx, s.claim)
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
	}), err == nil
}

func (c *Client) podsUsing(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]corev1.Pod, error) {
	pods, err := c.kube.CoreV1().Pods(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name ||
				v.Ephemeral != nil && pod.Name+"-"+v.Name == claim.Name
		})
	}), nil
}
