package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

const hungDisk = "hung-disk"

// releaseHungDisks heals the one fault whose pods no deletion can end. They would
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
	hangs := func(rule faults.RuleStatus) bool { return rule.Fault == hungDisk }
	for _, report := range reports {
		if !report.InUse || !slices.ContainsFunc(report.Rules, hangs) {
			continue
		}
		if _, err := client.Heal(ctx, report.Target, hungDisk); err != nil {
			return fmt.Errorf("heal %s: %w", hungDisk, err)
		}
		i.sayf("Healed %s on %s in %s, so that its pods can end.", hungDisk, report.Target, report.Target.Namespace)
	}
	return nil
}
