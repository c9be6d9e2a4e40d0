package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// releaseHungDisks heals the faults whose pods no deletion can end. They would
// stay for ever among the things that Uninstall asks its user to delete.
func (i *Installer) releaseHungDisks(ctx context.Context) error {
	client, err := faulttest.NewClient(i.config)
	if err != nil {
		return err
	}
	reports, err := client.StatusAll(ctx, faulttest.Scope{})
	if errors.Is(err, faulttest.ErrNoDriver) {
		return nil // The disks let go when it went.
	} else if err != nil {
		return fmt.Errorf("look for hung disks: %w", err)
	}
	for _, report := range reports {
		stalling := stallingFaults(report.Rules)
		if !report.InUse || len(stalling) == 0 {
			continue
		}
		named := strings.Join(stalling, " and ")
		if _, err := client.Heal(ctx, report.Target, stalling...); err != nil {
			return fmt.Errorf("heal %s: %w", named, err)
		}
		i.sayf("Healed %s on %s in %s, so that its pods can end.", named, report.Target, report.Target.Namespace)
	}
	return nil
}

// stallingFaults names the faults of those rules that hold a disk's requests for long.
func stallingFaults(rules []faults.RuleStatus) (stalling []string) {
	for _, status := range rules {
		rule, err := faults.ParseStored(status.Rule)
		if err == nil && rule.StallsDisk() && !slices.Contains(stalling, rule.Fault.Name) {
			stalling = append(stalling, rule.Fault.Name)
		}
	}
	return stalling
}
